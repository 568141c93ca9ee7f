"""The methods that a config or a caller can name."""

from collections.abc import Mapping

from pydantic import ValidationError

from popmask.errors import InputError, suggestion
from popmask.methods.alteration.distance_transform import DistanceTransform
from popmask.methods.alteration.obfuscator import Obfuscator
from popmask.methods.alteration.substitution import Pass
from popmask.methods.chain import Chain, chained
from popmask.methods.contract import CHAIN, Method
from popmask.methods.control.microaggregation import Microaggregation
from popmask.methods.control.noise import Noise
from popmask.methods.control.pram import Pram
from popmask.methods.control.rank_swap import RankSwap
from popmask.methods.control.recode import Recode
from popmask.methods.control.record_swap import RecordSwap
from popmask.methods.control.resampled_averages import ResampledAverages
from popmask.methods.control.rounding import Rounding
from popmask.methods.control.sampling import Sampling
from popmask.methods.control.suppression import Suppression
from popmask.methods.control.top_bottom import TopBottom
from popmask.methods.estimation.augmentation import Augmentation
from popmask.methods.estimation.gan import Gan
from popmask.methods.estimation.hybrid import Hybrid
from popmask.methods.estimation.recovery import Recovery
from popmask.methods.estimation.transfer import Transfer
from popmask.methods.estimation.transport import Transport
from popmask.methods.masking.population import Population
from popmask.methods.masking.resample import Resample
from popmask.methods.masking.swap import Swap
from popmask.methods.privacy.dpgan import Dpgan
from popmask.methods.privacy.marginals import Marginals
from popmask.methods.privacy.pategan import Pategan
from popmask.methods.synthesis.adsgan import Adsgan
from popmask.methods.synthesis.cart import CartSynthesis
from popmask.methods.synthesis.ctgan import Ctgan
from popmask.methods.synthesis.households import HouseholdSynthesis
from popmask.methods.synthesis.loglinear import LogLinearSynthesis
from popmask.methods.synthesis.parametric import Parametric
from popmask.methods.synthesis.simulacrum import Simulacrum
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
    if isinstance(entry, dict) and isinstance(name := entry.get("method", CHAIN if CHAIN in entry else None), str):
        return make_method(name, {key: value for key, value in entry.items() if key != "method"})
    raise InputError("write a method's name, {method: NAME, OPTION: VALUE}, or {steps: [NAME, NAME]}.")


def make_method(name: str, options: Mapping[str, object]) -> Method:
    if name == CHAIN:
        if set(options) != {CHAIN} or not isinstance(steps := options[CHAIN], list | tuple):
            raise InputError("steps takes a list of methods and nothing else, as in steps: [cart, swap].")
        return chained([method_from(step) for step in steps])
    if name not in METHODS:
        raise InputError(f"There is no method '{name}'. {suggestion(name, METHODS)}")
    method = METHODS[name]
    for option in options:
        if option not in method.model_fields:
            hint = suggestion(str(option), method.model_fields) if method.model_fields else "It takes none."
            raise InputError(f"{name} has no option '{option}'. {hint}")
    try:
        return method.model_validate(options)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        path = [str(part) for part in problem["loc"] if str(part).strip()]
        option = (
            f", option {'.'.join(path[: 3 if path[0] in ('domain', 'windows') or name == 'recode' else 1])}"
            if path
            else ""
        )
        raise InputError(f"{name}{option}: {problem['msg'].removeprefix('Value error, ').rstrip('.')}.") from None


def with_epsilon(method: Method, epsilon: float) -> Method:
    if isinstance(method, Chain):
        return chained([with_epsilon(method.steps[0], epsilon), *method.steps[1:]])
    return method.model_copy(update={"epsilon": epsilon})
