"""The methods that a config or a caller can name."""

from collections.abc import Mapping

from pydantic import ValidationError

from popmask.errors import InputError, suggestion
from popmask.methods.contract import Method
from popmask.methods.estimation.augmentation import Augmentation
from popmask.methods.estimation.gan import Gan
from popmask.methods.estimation.hybrid import Hybrid
from popmask.methods.estimation.recovery import Recovery
from popmask.methods.estimation.transfer import Transfer
from popmask.methods.estimation.transport import Transport
from popmask.methods.masking.population import Population
from popmask.methods.masking.resample import Resample
from popmask.methods.masking.swap import Swap
from popmask.methods.synthesis.cart import CartSynthesis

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
]
METHODS = {method.name: method for method in _REGISTERED}


def make_method(name: str, options: Mapping[str, object]) -> Method:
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
        problem = error.errors()[0]
        raise InputError(f"{name}, option {problem['loc'][0]}: {problem['msg']}.") from None
