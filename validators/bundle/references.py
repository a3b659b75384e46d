"""The rules that need the Models and ModelProfiles that a bundle refers to."""

from collections.abc import Iterator
from dataclasses import dataclass

from draftdock.bundle import rules
from draftdock.bundle.resources import Catalog, versions
from draftdock.bundle.spec import ROLES, TIER, Bundle, ModelConfig, Pair
from draftdock.findings.checks import Check, Skip
from draftdock.findings.finding import Finding
from draftdock.findings.wording import count, quote, some
from draftdock.kube import profiles
from draftdock.kube.names import is_resource_name
from draftdock.kube.profiles import Profile, Slot
from draftdock.validators.bundle.checks import check_expert_names, did_you_mean, well_formed

_ASK = "pass --resources or --cluster"


@dataclass(frozen=True)
class Resolved:
    """A bundle, with what is known of the namespace that it goes to."""

    bundle: Bundle
    catalog: Catalog

    def profile(self, config: ModelConfig) -> Profile | None:
        if named := self.catalog.profiles.get(config.profile):
            return profiles.parse_profile(named.node.data)
        inline = config.node.get("profileDefinition").data
        if inline and isinstance(inline, dict):
            return profiles.parse_profile(inline, "profileDefinition")
        return None

    def loaded(self, config: ModelConfig) -> frozenset[Slot]:
        """The tiers and batch sizes that the entry may load; empty if that is not known."""
        profile = self.profile(config) or Profile("")
        return profiles.slots(profile, config.node.get("batchingConfig").data or None)

    def whole_pairs(self) -> Iterator[tuple[Pair, ModelConfig, ModelConfig]]:
        """Each pair with its draft and its target, where both are in modelConfigs."""
        for pair in self.bundle.pairs:
            draft, target = (self.bundle.by_name.get(pair.name(role)) for role in ROLES)
            if draft and target:
                yield pair, draft, target

    def require(self, kind: str) -> None:
        if kind not in self.catalog.listed:
            given = f"the resources have no {kind}" if self.catalog.listed else _ASK
            raise Skip(given)


def check_models(resolved: Resolved) -> Iterator[Finding]:
    bundle, catalog = resolved.bundle, resolved.catalog
    yield from _serving_names(resolved)
    for config in bundle.configs:
        at, model = config.node.get("model"), catalog.models.get(config.name)
        if model:
            if config.suffixes and well_formed(config) and not config.candidates(model):
                known = [f"{config.name}:{v.arch}:{v.version}" for v in versions(model)]
                wanted = quote(":".join(config.suffixes))
                message = f"The Model {config.name} has no architecture or version {wanted}"
                hint = f"It has {some(known, 6) or 'no checkpoints'}."
                yield bundle.finding(rules.VERSION_MISSING, at, message, hint=hint, known=known)
        elif "Model" in catalog.listed and config.name and not catalog.served_as(config.name):
            message = f"There is no Model named {quote(config.name)}"
            hint = did_you_mean(config.name, catalog.models) + rules.MODEL_MISSING.fix
            yield bundle.finding(rules.MODEL_MISSING, at, message, hint=hint, model=config.name)
    resolved.require("Model")


def _serving_names(resolved: Resolved) -> Iterator[Finding]:
    bundle, catalog = resolved.bundle, resolved.catalog
    places = [config.node.get("model") for config in bundle.configs]
    for at in places + [pair.node.get(role) for pair in bundle.pairs for role in ROLES]:
        name = at.text.partition(":")[0]
        # Without the whole list, a Model of that very name may exist too.
        absent = "Model" in catalog.listed or not is_resource_name(name)
        if absent and name not in catalog.models and (model := catalog.served_as(name)):
            message = f"{quote(name)} is the serving name of the Model {model.name}"
            hint = f"Write {model.name}."
            yield bundle.finding(rules.SERVING_NAME, at, message, hint=hint, model=model.name)


def check_profiles_exist(resolved: Resolved) -> Iterator[Finding]:
    resolved.require("ModelProfile")
    known = resolved.catalog.profiles
    for config in resolved.bundle.configs:
        if is_resource_name(config.profile) and config.profile not in known:
            yield resolved.bundle.finding(
                rules.PROFILE_MISSING,
                config.node.get("profile"),
                f"There is no ModelProfile named {quote(config.profile)}",
                hint=did_you_mean(config.profile, known) + rules.PROFILE_MISSING.fix,
                profile=config.profile,
            )


def _each_profile(
    resolved: Resolved, configs: list[ModelConfig]
) -> Iterator[tuple[ModelConfig, Profile]]:
    """The entries whose profile is known. Afterwards, skips the check if one was not."""
    found = [(config, resolved.profile(config)) for config in configs]
    yield from ((config, profile) for config, profile in found if profile)
    if unknown := [config.name for config, profile in found if not profile]:
        resolved.require("ModelProfile")
        raise Skip(f"the profile of {some(unknown)} is not known")


def check_speculative(resolved: Resolved) -> Iterator[Finding]:
    for config, profile in _each_profile(resolved, resolved.bundle.members("target")):
        if not profile.speculative:
            others = (
                profiles.parse_profile(r.node.data) for r in resolved.catalog.profiles.values()
            )
            able = [p.name for p in others if p.speculative and p.model_arch == profile.model_arch]
            yield resolved.bundle.finding(
                rules.NOT_SPECULATIVE,
                config.node.get("profile"),
                f"The target's profile {profile.name} lacks the speculative_decoding feature",
                hint=f"For the same architecture, these have it: {some(able, 5)}."
                if able
                else None,
                alternatives=able,
            )


def check_architectures(resolved: Resolved) -> Iterator[Finding]:
    for config, profile in _each_profile(resolved, resolved.bundle.configs):
        model = resolved.catalog.models.get(config.name)
        archs = sorted({v.arch for v in config.candidates(model)}) if model else []
        if archs and profile.model_arch and profile.model_arch not in archs:
            message = (
                f"The profile {profile.name} is for {profile.model_arch}, "
                f"but {config.reference} has checkpoints for {some(archs)}"
            )
            yield resolved.bundle.finding(rules.OTHER_ARCH, config.node.get("profile"), message)
    resolved.require("Model")


def check_batching_offered(resolved: Resolved) -> Iterator[Finding]:
    bundle, rule = resolved.bundle, rules.BATCHING_MISSING
    choosing = [config for config in bundle.configs if config.node.get("batchingConfig").data]
    for config, profile in _each_profile(resolved, choosing):
        at, offered = config.node.get("batchingConfig"), profiles.slots(profile)
        if at.text and at.text not in profile.batching:
            names = list(config.profile_spec(resolved.catalog).get("batchingConfigs").entries)
            if at.text not in names:
                message = f"The profile {profile.name} has no batching config {quote(at.text)}"
                yield bundle.finding(rule, at, message, hint=f"It has {some(names, 8) or 'none'}.")
        elif lacking := [slot for slot in resolved.loaded(config) if not _offers(offered, slot)]:
            message = f"The profile {profile.name} lacks {profiles.describe_slots(lacking)}"
            yield bundle.finding(
                rule, at, message, hint=f"It has {profiles.describe_slots(offered)}."
            )


def _offers(offered: frozenset[Slot], slot: Slot) -> bool:
    sizes = {other.batch_size for other in offered if other.tier == slot.tier}
    return not offered or bool(sizes and (None in (*sizes, slot.batch_size) or slot in offered))


def check_experts(resolved: Resolved) -> Iterator[Finding]:
    yield from check_expert_names(resolved.bundle)
    unknown = []
    for pair, _, target in resolved.whole_pairs():
        tiers = list(dict.fromkeys(s.tier for s in profiles.in_order(resolved.loaded(target))))
        if pair.experts and not tiers:
            unknown.append(target.name)
        for tier, item in zip(pair.experts, pair.node.get("experts").items, strict=True):
            if tiers and TIER.fullmatch(tier) and profiles.parse_tier(tier) not in tiers:
                message = f"The target {target.name} has no tier {tier}"
                hint = f"Its tiers are {', '.join(map(profiles.tier_name, tiers))}."
                yield resolved.bundle.finding(rules.BAD_EXPERTS, item, message, hint=hint)
    if unknown:
        resolved.require("ModelProfile")
        raise Skip(f"the tiers of {some(unknown)} are not known")


def check_coverage(resolved: Resolved) -> Iterator[Finding]:
    unknown = []
    for pair, draft, target in resolved.whole_pairs():
        covered = profiles.coverage(
            resolved.profile(target) or Profile(""),
            resolved.profile(draft) or Profile(""),
            target_batching=target.node.get("batchingConfig").data or None,
            draft_batching=draft.node.get("batchingConfig").data or None,
            experts=pair.experts,
        )
        if not covered.known:
            unknown.append(target.name)
        if covered.missing:
            needed = len(covered.needed)
            message = (
                f"The draft {draft.name} covers {needed - len(covered.missing)} of the target's "
                f"{count(needed, 'configuration')}. "
                f"It lacks {profiles.describe_slots(covered.missing)}"
            )
            missing = [
                {"tier": profiles.tier_name(slot.tier), "batch_size": slot.batch_size}
                for slot in covered.missing
            ]
            yield resolved.bundle.finding(rules.COVERAGE, pair.node, message, missing=missing)
    if unknown:
        resolved.require("ModelProfile")
        raise Skip(f"the tiers of {some(unknown)} or of its draft are not known")


CHECKS: tuple[Check[Resolved], ...] = (
    Check(check_experts, (rules.BAD_EXPERTS,)),
    Check(check_models, (rules.MODEL_MISSING, rules.SERVING_NAME, rules.VERSION_MISSING)),
    Check(check_profiles_exist, (rules.PROFILE_MISSING,)),
    Check(check_speculative, (rules.NOT_SPECULATIVE,)),
    Check(check_coverage, (rules.COVERAGE,)),
    Check(check_architectures, (rules.OTHER_ARCH,)),
    Check(check_batching_offered, (rules.BATCHING_MISSING,)),
)
