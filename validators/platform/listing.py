"""Finding a checkpoint in the serving metadata: its family, profiles and served names."""

from dataclasses import dataclass

from draftdock.families.base import Family
from draftdock.families.registry import normal_name
from draftdock.kube.profiles import SPECULATIVE_DECODING, Profile
from draftdock.model.model import PartialModel
from draftdock.serving.families import sizes_of
from draftdock.serving.format import FamilyFacts, ProfileFacts, ServedModel, embedded
from draftdock.serving.load import Serving
from draftdock.serving.profiles import to_profile


@dataclass(frozen=True)
class Listing:
    """One model of the pair, as the metadata sees it."""

    serving: Serving
    role: str
    model: PartialModel
    profile_name: str | None = None

    @property
    def facts(self) -> FamilyFacts:
        family = self.model.family
        facts = self.serving.metadata.families.get(family.name) if family else None
        # A site may have given a built-in name other shapes.
        if family and facts and facts.shapes and sizes_of(facts.shapes.value) == family.shapes:
            return facts
        return FamilyFacts()

    @property
    def names(self) -> set[str]:
        """Keys for everything that this size is called."""
        family = self.model.family
        return family_names(self.serving, family) if family else set()

    @property
    def named_profile(self) -> Profile | None:
        facts = known_profiles(self.serving).get(self.profile_name or "")
        return to_profile(self.profile_name or "", facts) if facts else None

    @property
    def site_profiles(self) -> list[Profile]:
        """The site's own profiles for this size, found by model_arch."""
        metadata, names = self.serving.metadata, self.names
        if metadata.profiles == embedded().profiles:
            return []
        archs = {arch for served in self.served(None) for arch in served.model_archs}
        return [
            to_profile(name, facts)
            for name, facts in known_profiles(self.serving).items()
            if facts.model_arch in archs or normal_name(facts.model_arch) in names
        ]

    @property
    def candidates(self) -> list[Profile]:
        """The named profile, else the site's for this size, else the family's known builds."""
        if self.profile_name:
            return [profile] if (profile := self.named_profile) else []
        if profiles := self.site_profiles:
            return profiles
        if not (builds := self.facts.configurations) or not self.model.family:
            return []
        drafted = any(each.draft_length for each in builds.value)
        facts = ProfileFacts("", (SPECULATIVE_DECODING,) if drafted else (), builds.value)
        return [to_profile(self.model.family.name, facts)]

    def served(self, serving_name: str | None) -> list[ServedModel]:
        listed = self.serving.metadata.models
        models, names = listed.value if listed else (), self.names
        if serving_name:
            return [each for each in models if serving_name in (each.name, *each.aliases)]
        return [m for m in models if names & set(map(normal_name, (m.name, *m.aliases)))]


def known_profiles(serving: Serving) -> dict[str, ProfileFacts]:
    return serving.metadata.profiles.value if serving.metadata.profiles else {}


def family_names(serving: Serving, family: Family) -> set[str]:
    facts = serving.metadata.families.get(family.name, FamilyFacts())
    stated = [
        name for fact in (facts.serving_names, facts.model_archs) if fact for name in fact.value
    ]
    return set(map(normal_name, (family.name, *family.aliases, *stated)))
