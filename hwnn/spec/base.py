"""The base of every description."""

import msgspec


class Description(
    msgspec.Struct,
    frozen=True,
    dict=True,
    forbid_unknown_fields=True,
    omit_defaults=True,
    repr_omit_defaults=True,
):
    """Frozen data whose fields are the keys of the network file. It is checked when it is made."""

    def _settle(self, **fields: object) -> None:
        """Give fields their one standard form, from `__post_init__`."""
        for name, value in fields.items():
            msgspec.structs.force_setattr(self, name, value)
