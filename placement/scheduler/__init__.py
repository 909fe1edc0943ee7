"""Where a request fits, and where it fits best. Pure: no SQL, HTTP or clock.

Start at `search.search`. It cuts a `Query` into slots, finds each slot's options (`filters`),
joins those that bear on the score into frames (`frames`), scores the frames (`strategies`),
orders them (`ranking`), and fills in the rest of each frame only when it is needed (`arrange`).
"""
