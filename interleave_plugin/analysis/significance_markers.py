"""The markers of Sánchez-Cartagena et al. (2020): which other tag schemes a system outperforms."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from interleave_plugin.analysis.scores.significance import Estimate
from interleave_plugin.vocabulary.tags import DUMMY_SCHEME, MSD_SCHEME, POS_SCHEME, TAG_SCHEMES


class Tags(NamedTuple):
    """The names of a system's source and target tag schemes.

    Tags are compared only between systems with the same `back_translation`.
    """

    source: str
    target: str
    back_translation: bool = False

    @property
    def schemes(self) -> tuple[str, str]:
        return self.source, self.target

    @property
    def is_linguistic(self) -> bool:
        """Whether either side has tags with linguistic information."""
        return any(name in _LINGUISTIC_SCHEMES for name in self.schemes)

    @property
    def is_control(self) -> bool:
        """Whether the only tags are dummy tags."""
        return not self.is_linguistic and any(TAG_SCHEMES[name].is_control for name in self.schemes)


class Marker(NamedTuple):
    """`replacements` maps a system's scheme to that of the systems that it is compared with."""

    symbol: str
    description: str
    replacements: Mapping[str, str]

    def find_comparison_systems(self, name: str, tags: Mapping[str, Tags]) -> list[str]:
        """Return the systems in `tags` that the system `name` is compared with."""
        source, target = (self.replacements.get(scheme, scheme) for scheme in tags[name].schemes)
        expected = tags[name]._replace(source=source, target=target)
        return [other for other, schemes in tags.items() if schemes == expected != tags[name]]


_LINGUISTIC_SCHEMES = [
    name for name, scheme in TAG_SCHEMES.items() if scheme.has_tags and not scheme.is_control
]
DUMMY_MARKER = Marker(
    "•", "the dummy tag on the same side", dict.fromkeys(_LINGUISTIC_SCHEMES, DUMMY_SCHEME.name)
)
_OTHER_SCHEME_MARKER = Marker(
    "†",
    "the other tag type (POS or MSD) on the same side",
    {POS_SCHEME.name: MSD_SCHEME.name, MSD_SCHEME.name: POS_SCHEME.name},
)
MARKERS = (DUMMY_MARKER, _OTHER_SCHEME_MARKER)


def get_significance_markers(
    name: str, estimates: Mapping[str, Estimate], tags: Mapping[str, Tags]
) -> str:
    """Return the symbols of the system `name`. `estimates` and `tags` are by system name.

    A marker requires a significant gain over every one of its comparison systems.
    """
    symbols = ""
    for marker in MARKERS if name in tags else ():
        others = marker.find_comparison_systems(name, tags)
        if others and all(estimates[name].compare(estimates[other]).is_better for other in others):
            symbols += marker.symbol
    return symbols
