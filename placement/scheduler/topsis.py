"""The TOPSIS ranking of Proxmox's static scheduler, in time linear in the number of nodes."""

import numpy as np

from placement.scheduler.provider_index import Vector
from placement.scheduler.scoring_context import Rating

_WEIGHTS = {"cpu_rms": 1, "cpu_peak": 2, "memory_rms": 5, "memory_peak": 10}
_NOISE = 1e-12


def topsis_scores(
    *,
    cpus_used: Vector,
    cpus_total: Vector,
    memory_used: Vector,
    memory_total: Vector,
    cpus: float,
    memory: float,
) -> Rating:
    """Score each node by the state of the whole cluster if the guest went there.

    A guest with 0 `cpus` is unlimited, and counts all the threads of its node.
    """
    cpu = _criteria(cpus_used, cpus_total, cpus or cpus_total)
    criteria = dict(zip(_WEIGHTS, cpu + _criteria(memory_used, memory_total, memory), strict=True))
    to_best, to_worst = np.zeros(len(cpus_total)), np.zeros(len(cpus_total))
    parts = {}
    for name, (now, rise) in criteria.items():
        parts[name] = now + rise
        least, most = rise.min(), rise.max()
        # Scores are relative, so a spread of mere rounding noise would stretch from 0 to 1.
        if most - least > _NOISE * most:
            scale = _WEIGHTS[name] ** 2 / np.square(1 + parts[name]).sum()
            to_best += scale * np.square(rise - least)
            to_worst += scale * np.square(most - rise)
    to_best, to_worst = np.sqrt(to_best), np.sqrt(to_worst)
    return Rating(to_worst / np.maximum(to_best + to_worst, np.finfo(float).tiny), parts)


def _criteria(used: Vector, total: Vector, asked: float | Vector) -> list[tuple[float, Vector]]:
    """Return the loads' root mean square and their peak: each as it is now, and its rise per
    choice.

    Only one node changes in each choice, so no sum need be redone. The rise is kept apart because
    in a large cluster it would drown in the rounding of the whole.
    """
    total = np.where(total > 0, total, np.inf)
    load, added = used / total, asked / total
    mean_square = float(np.square(load).mean())
    growth = added * (2 * load + added) / len(load)
    rms = mean_square**0.5
    rms_rise = growth / np.maximum(np.sqrt(mean_square + growth) + rms, np.finfo(float).tiny)
    peak = float(load.max())
    return [(rms, rms_rise), (peak, ((used + asked) / total - peak).clip(min=0))]
