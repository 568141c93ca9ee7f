"""The methods that a config or a caller can name."""

from collections.abc import Mapping

from popmask.core import plugins
from popmask.core.errors import InputError
from popmask.core.sections import validated
from popmask.gate.checks import checks_of
from popmask.methods.alteration.obfuscation.distance_transform import DistanceTransform
from popmask.methods.alteration.obfuscation.obfuscator import Obfuscator
from popmask.methods.alteration.obfuscation.substitution import Pass
from popmask.methods.alteration.sdc.microaggregation import Microaggregation
from popmask.methods.alteration.sdc.perturbation import Noise, ResampledAverages, Rounding
from popmask.methods.alteration.sdc.pram import Pram
from popmask.methods.alteration.sdc.recode import Recode, TopBottom
from popmask.methods.alteration.sdc.sampling import Sampling
from popmask.methods.alteration.sdc.suppression import Suppression
from popmask.methods.alteration.sdc.swapping import RankSwap, RecordSwap
from popmask.methods.base import CHAIN, Method, Need
from popmask.methods.chain import chained
from popmask.methods.estimation.adversarial import Augmentation, Gan, Hybrid, Transfer
from popmask.methods.estimation.base import Estimator
from popmask.methods.estimation.recovery import Recovery
from popmask.methods.estimation.transport import Transport
from popmask.methods.masking import Population, Resample, Swap
from popmask.methods.privacy.gans import Dpgan, Pategan
from popmask.methods.privacy.marginals import Marginals
from popmask.methods.synthesis.gans import Adsgan, Ctgan
from popmask.methods.synthesis.households.method import HouseholdSynthesis
from popmask.methods.synthesis.loglinear import LogLinearSynthesis
from popmask.methods.synthesis.sequential import CartSynthesis, Parametric, Simulacrum
from popmask.methods.tabulation.cell_key import CellKey
from popmask.methods.tabulation.cell_suppression import CellSuppression
from popmask.methods.tabulation.grid_map import GridMap
from popmask.methods.tabulation.small_counts import SmallCountRounding

_REGISTERED: list[type[Method]] = [
    Swap,
    Resample,
    Population,
    Gan,
    Augmentation,
    Transport,
    Transfer,
    Hybrid,
    Recovery,
    CartSynthesis,
    Parametric,
    LogLinearSynthesis,
    Simulacrum,
    Ctgan,
    Adsgan,
    HouseholdSynthesis,
    Marginals,
    Dpgan,
    Pategan,
    Pass,
    Obfuscator,
    DistanceTransform,
    Sampling,
    Recode,
    TopBottom,
    Suppression,
    Noise,
    Microaggregation,
    RankSwap,
    Rounding,
    ResampledAverages,
    Pram,
    RecordSwap,
    CellKey,
    SmallCountRounding,
    CellSuppression,
    GridMap,
]
METHODS = {method.name: method for method in _REGISTERED}


def method_from(entry: object) -> Method:
    """As a config lists it."""
    if isinstance(entry, str):
        return make_method(entry, {})
    options = dict(entry) if isinstance(entry, dict) else {}
    name = options.pop("method", CHAIN if CHAIN in options else None)
    if isinstance(name, str):
        return make_method(name, options)
    raise InputError("write a method's name, {method: NAME, OPTION: VALUE}, or {steps: [NAME, NAME]}.")


def make_method(name: str, options: Mapping[str, object]) -> Method:
    if name == CHAIN:
        steps = options.get(CHAIN)
        if set(options) != {CHAIN} or not isinstance(steps, list | tuple):
            raise InputError("steps takes a list of methods and nothing else, as in steps: [cart, swap].")
        return chained([method_from(step) for step in steps])
    return validated(_kind_named(name), options, name, as_options=True)


def _kind_named(name: str) -> type[Method]:
    """Built in, or installed under the entry point popmask.methods."""
    kind = plugins.find("method", name, METHODS)
    if not (isinstance(kind, type) and issubclass(kind, Method) and getattr(kind, "name", None) == name):
        raise InputError(f"The installed method '{name}' must be a subclass of popmask.methods.Method with that name.")
    if not getattr(kind, "summary", None) or not checks_of(getattr(kind, "guarantees", ())):
        raise InputError(f"The installed method '{name}' needs a summary, and a guarantee that the gate can check.")
    if Need.TARGET in kind.needs and not issubclass(kind, Estimator):
        raise InputError(f"The installed method '{name}' cannot need the target, which the gate judges it by.")
    return kind
