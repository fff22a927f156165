"""The names under which users' pickles know Headrace's classes, wherever those are defined.

DataLoader goes by headrace._loader, any other public class by its public module, and the rest by
this one. The first release's pickles name the modules that it had.
"""

import sys
import types
from typing import Any

from headrace import datasets, ops, ray
from headrace._base.decision import Decision
from headrace._base.reference import LocalReference
from headrace._epoch.failures import Failure
from headrace._epoch.state import LoaderState
from headrace._formats.catalog import Catalog
from headrace._integrations.accelerate import PreparedLoader
from headrace._integrations.verify import Verification
from headrace._ops.routine import Store
from headrace._plan.decisions import Decisions, Engine, Grain, Native, Order
from headrace._plan.options import AutoWorkers, InOrder
from headrace._report.plan import Plan, explain
from headrace._report.stats import SlowSample, Stats


class _FirstPlan:
    """It had a field for each reason, and becomes a Plan as it is loaded."""

    def __setstate__(self, saved: dict[str, Any]) -> None:
        old = {name.lstrip("_"): value for name, value in saved.items()}
        native = Native.PROCESSES if old["process_reason"] else Native.THREADS
        whole, waits = old["whole_reason"], old["boundary_reason"]
        decisions = Decisions(
            Decision(Engine.STOCK if old["order"] == "torch" else Engine.RUNTIME),
            Decision(Order(old["order"]), old["order_reason"]),
            Decision(native, old["process_reason"])
            if old["native_steps"]
            else Decision(Native.NOWHERE, old["python_reason"]),
            grain=Decision(Grain.BATCHES if whole else Grain.SAMPLES, whole),
            work_ahead=Decision(not waits, waits),
            deepen=Decision(old["deepen"]),
            **{name: old[name] for name in _KEPT_FIELDS},
        )
        vars(self).update(vars(explain(decisions, old["device"])))
        self.__class__ = Plan  # type: ignore[assignment]


_KEPT_FIELDS = (
    *("workers", "native_steps", "memory_budget", "max_delay", "remote", "cores", "cpus", "window"),
    *("python_collation", "slow_pool", "burst", "reads_ahead"),
)
_LASTING: dict[str, list[type]] = {
    **{m.__name__: [getattr(m, name) for name in m.__all__] for m in (datasets, ops, ray)},
    __name__: [
        *(AutoWorkers, Catalog, Failure, InOrder, LoaderState, LocalReference, Plan),
        *(PreparedLoader, SlowSample, Stats, Store, Verification),
    ],
}
_FIRST_MODULES = {
    "_accelerate": "_Prepared",
    "_failures": "Failure",
    "_inspect": "LocalReference",
    "_loader": "InOrder",
    "_native": "",
    "_native.catalog": "Catalog",
    "_native.collation": "ListedBatch PaddedBatch",
    "_native.detection": "CocoDetection",
    "_native.images": "ImagePipeline",
    "_native.routine": "Store",
    "_native.sources": "FileList Folder Shards Volumes",
    "_native.speech": "SpeechPipeline",
    "_native.volumes": "VolumePipeline",
    "_plan": "AutoWorkers Plan",
    "_remote": "Workers",
    "_resumable": "Observations",
    "_stats": "SlowSample Stats",
    "_verify": "Verification",
}


def install() -> None:
    for module, kinds in _LASTING.items():
        for kind in kinds:
            kind.__module__ = module
    first = {kind.__name__: kind for kinds in _LASTING.values() for kind in kinds}
    first |= {
        "Plan": _FirstPlan,
        "_Prepared": PreparedLoader,
        "Observations": types.SimpleNamespace,
    }
    for path, names in _FIRST_MODULES.items():
        old = sys.modules.setdefault(f"headrace.{path}", types.ModuleType(f"headrace.{path}"))
        vars(old).update({name: first[name] for name in names.split()})
        if path == "_native":
            old.__path__ = []
