"""Whether the workloads of a lost node could restart on the others.

`restarts` asks the constraints where each workload could go, `fitting` packs them, and `spare`
joins the two. Admission and the report both count by `spare`, so they cannot disagree.
"""
