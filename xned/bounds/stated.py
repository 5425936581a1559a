"""Validation and storage of assumptions as the user stated them, with their units."""

from xned.bounds.amounts import read_amount
from xned.bounds.decay import DecayLike, read_decay
from xned.bounds.influence import Influence
from xned.errors import InputError
from xned.labelled.aliases import QuantityLike
from xned.labelled.numbers import read_choice_option, read_real_option
from xned.labelled.reprs import TableReprMixin


class StatedAssumptions(TableReprMixin):
    """The base class of `NED`, which documents the parameters and adds the constructors and methods."""

    def __init__(
        self,
        *,
        std: QuantityLike | None = None,
        bound: QuantityLike | None = None,
        decay: DecayLike | None = None,
        mixing: DecayLike | None = None,
        covariance: DecayLike | None = None,
        p: float = 2,
        tau: float = 0,
        distribution: str | None = None,
        subgaussian: float | None = None,
        mean_absolute: QuantityLike | None = None,
        moment: tuple[float, QuantityLike] | None = None,
        tail: tuple[QuantityLike, QuantityLike] | None = None,
        influence: Influence | None = None,
    ) -> None:
        if decay is None and mixing is None and covariance is None and influence is None:
            raise InputError(
                "NED has no decay, mixing or covariance, and independence is never assumed. Give one of them, or use "
                "a constructor such as NED.independent or NED.finite_range."
            )
        std = bound if std is None else std
        if std is None:
            raise InputError(
                "Neither std nor bound is given. Give std, an upper limit on the standard deviation of one "
                "observation, or bound, an upper limit on its distance from its expectation, such as std='2 K'."
            )
        for name, pair in ("moment", moment), ("tail", tail):
            if pair is not None and not (isinstance(pair, tuple | list) and len(pair) == 2):
                raise InputError(f"{name}={pair!r} is not allowed. Give a pair; see help(xned.NED).")
        for name, amount in ("bound", bound), ("std", std), ("mean_absolute", mean_absolute):
            if amount is not None:
                read_amount(amount, name)
        if moment is not None:
            read_amount(moment[1], "moment")
        if tail is not None:
            read_real_option(read_amount(tail[0], "tail").number, "tail: h", 0, strict=True)
            read_amount(tail[1], "tail")
        if not (influence is None or isinstance(influence, Influence)):
            raise InputError(f"influence={influence!r} is not allowed. Only the model constructors of NED set it.")
        self.std, self.bound, self.mean_absolute, self.tail = std, bound, mean_absolute, tail
        self.decay, self.mixing = read_decay(decay, "decay"), read_decay(mixing, "mixing")
        self.covariance, self.p = read_decay(covariance, "covariance"), read_real_option(p, "p", 1)
        self.tau = read_real_option(tau, "tau", 0, max_value=10)
        if self.tau and mixing is None:
            raise InputError(f"tau={tau!r} multiplies mixing, which is not given. Give mixing, or leave tau out.")
        self.distribution = (
            None if distribution is None else read_choice_option(distribution, "distribution", ("gaussian",))
        )
        self.subgaussian = None if subgaussian is None else read_real_option(subgaussian, "subgaussian", 1)
        self.moment = moment and (read_real_option(moment[0], "moment: order", 2, strict=True), moment[1])
        self.influence = influence
        self.model: str | None = None  # the name of the constructor's model
        self.description = ""  # the dependence that the model assumes, in words
        self.is_covariance_exact = False  # `covariance` is the covariance itself, not only an envelope
        self.is_estimated = False  # parameters were fitted to data, so no radius is guaranteed
        self.is_tentative = False  # one of several candidates, so rejection by the data is reported and not raised

    def describe(self, **options: object) -> str:
        """Return the assumptions in one line, followed by those of `options` that are not None."""
        fields = self._get_repr_fields() | {name: str(value) for name, value in options.items() if value is not None}
        return "; ".join(f"{name}: {text}" for name, text in fields.items() if text)

    def _get_repr_fields(self) -> dict[str, str]:
        names = ["std", "bound", "distribution"]
        if self.model is None:
            names += ["decay", "mixing", "covariance", "subgaussian", "mean_absolute", "moment", "tail"]
        fields = {"model": self.model, "dependence": self.description} if self.model else {}
        fields |= {name: str(getattr(self, name)) for name in names if getattr(self, name) is not None}
        if self.p != 2:
            fields["p"] = f"{self.p:g}"
        if self.tau:
            fields["tau"] = f"{self.tau:g}"
        if self.is_estimated:
            fields["guaranteed"] = "no, because the parameters were estimated from data"
        return fields
