"""HTTP: routes, microversions, auth and errors. No SQL.

A route is declared with `routing.route` and served by `dispatch`. The Placement API's routes are
in `compat`, and our own in `native`.
"""
