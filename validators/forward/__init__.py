"""Rules about what a forward pass shows. torch is imported only once a model is to be run."""

from draftdock.validators.forward.pair import check_conversion, check_same_function
from draftdock.validators.forward.single import ForwardResults, check_forward

__all__ = ["ForwardResults", "check_conversion", "check_forward", "check_same_function"]
