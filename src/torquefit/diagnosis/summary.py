"""What was understood of a log, as tables."""

import os

import numpy as np

from torquefit.diagnosis.motion import speeds
from torquefit.logs.contents import Contents
from torquefit.logs.recording import Recording
from torquefit.logs.vocabulary import POSITIONS, TORQUES
from torquefit.tables import Table


def _origin(found: Contents, quantities: tuple[str, ...], joint: str) -> str | None:
    """The column that a joint's position or torque was taken from."""
    for quantity in quantities:
        for table, binding in found.tables:
            if joint in binding.columns.get(quantity, {}):
                name = table.names[binding.columns[quantity][joint]]
                unit = binding.unit(quantity, joint)
                label = f"column {name}" if name.isdigit() else name
                scale = binding.stated("scale", quantity, joint)
                role = {"motor_tau": " × gear", "current": " × gain", "shaft_q": " / gear"}
                label += f" × {scale:.4g}" if scale else ""
                label += f" [{unit}]" * bool(unit) + role.get(quantity, "")
                apart = table is not found.tables[0][0] and not table.topic
                return label + f" in {os.path.basename(table.source)}" * apart
    return None


def _rms(values: np.ndarray) -> float | None:
    known = values[np.isfinite(values)]
    return float(np.sqrt(np.mean(known**2))) if len(known) else None


def log_tables(recording: Recording, found: Contents | None) -> list[Table]:
    """Which columns each joint was read from, and how far, fast and hard it moved."""
    several = len(recording) > 1
    fastest = speeds(recording) if several else [None] * len(recording.joints)
    torque = recording.channels.get("tau", np.full_like(recording.q, np.nan))
    columns = zip(recording.joints, recording.q.T, fastest, torque.T, strict=True)
    rows = [(name, np.nanmin(q), np.nanmax(q), top, _rms(tau)) for name, q, top, tau in columns]
    facts = [f"{len(recording)} rows"]
    if several:
        seconds = sum(np.ptp(run.time) for run in recording.runs())
        facts += [f"{seconds:.4g} s", f"{recording.rate:.4g} Hz"]
    if not recording.usable.all():
        facts.append(f"{np.sum(~recording.usable)} rows left out")
    header = ("joint", "lowest", "highest", "top speed", "rms torque")
    extent = Table(f"{recording.source}: {', '.join(facts)}", header, rows)
    if found is None:
        return [extent]
    origins = [
        (joint, *(_origin(found, kind, joint) for kind in (POSITIONS, TORQUES)))
        for joint in recording.joints
    ]
    form = ", ".join(dict.fromkeys(f"{t.form} {t.topic}".strip() for t, _ in found.tables))
    others = [name for name in found.logged if name not in (*POSITIONS, *TORQUES)]
    note = f"Also read: {', '.join(others)}." if others else ""
    read = Table(f"{recording.source}: {form}", ("joint", "position", "torque"), origins, note)
    return [read, extent]
