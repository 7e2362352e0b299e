"""State coverage: how long a sequence must be to test a network's state, and how long a check's were."""

from dataclasses import dataclass

from hwnn.spec import Network
from hwnn.spec.feedback import is_recursive, memory_depth

# A sequence fills the state this many times over.
FILLS = 4
# A default check has the vectors for so many sequences, if it can, to leave room for the directed ones.
LEAST_SEQUENCES = 4


def fill_length(network: Network) -> int:
    """The vectors in a sequence whose last one meets a full state."""
    return memory_depth(network.layers) + 1


def sequence_length(network: Network) -> int:
    """The fewest vectors, with no reset among them, on which a check can pass."""
    return FILLS * fill_length(network) if network.has_state else 1


def least_count(network: Network) -> int:
    """The fewest vectors that a check should choose for itself."""
    return LEAST_SEQUENCES * sequence_length(network) if network.has_state else 1


@dataclass(frozen=True)
class StateCoverage:
    """How far a check tested a network's state.

    Attributes
    ----------
    depth : int
        The vectors that the delay lines hold.
    recursive : bool
        Whether the state is fed back, as a learner's is, so that it may never forget a vector.
    needed, longest, limit : int
        Lengths of a sequence with no reset: that which a pass needs, the longest that was compared, and the
        longest that the testbench could hold.
    """

    depth: int
    recursive: bool
    needed: int
    longest: int
    limit: int

    @classmethod
    def of(cls, network: Network, longest: int, limit: int) -> "StateCoverage | None":
        if not network.has_state:
            return None
        layers = network.layers
        return cls(memory_depth(layers), is_recursive(layers), sequence_length(network), longest, limit)

    @property
    def filled(self) -> bool:
        return self.longest >= self.needed

    @property
    def remedy(self) -> str:
        if self.limit < self.needed:
            return f"a run of this design holds only {self.limit:,}; use more multipliers or a shorter past"
        return f"give --vectors {self.needed} or more"

    def __str__(self) -> str:
        facts = [f"depth {self.depth:,}"] if self.depth else []
        if self.recursive:
            facts.append("recursive, so it may never forget")
        return f"{', '.join(facts)}; the longest sequence with no reset had {self.longest:,} vectors"
