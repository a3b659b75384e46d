"""The rules that a bundle's own text decides."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from draftdock.bundle import rules
from draftdock.bundle.resources import API_VERSION, Resource
from draftdock.bundle.spec import ROLES, TIER, Bundle, ModelConfig, Pair
from draftdock.findings.checks import Check
from draftdock.findings.finding import Finding
from draftdock.findings.wording import nearest, quote, some
from draftdock.kube.documents import Node
from draftdock.kube.names import as_resource_name, is_namespace, is_resource_name
from draftdock.validators.bundle import schema, sources


def did_you_mean(name: str, known: Iterable[str]) -> str:
    close = nearest(as_resource_name(name[:253]), known)
    return f"Did you mean {' or '.join(close)}? " if close else ""


def check_header(bundle: Bundle) -> Iterator[Finding]:
    node = bundle.resource.node
    if bundle.is_fragment:
        message = (
            "This is a bundle's spec without apiVersion and kind: it cannot be applied as it is"
        )
        yield bundle.finding(rules.FRAGMENT, node, message)
        return
    kind = "ModelDeployment" if bundle.is_inline else "ModelBundle"
    yield from header_findings(bundle.resource, kind)


def header_findings(resource: Resource, kind: str) -> Iterator[Finding]:
    def finding(at: Node, message: str, hint: str | None = None) -> Finding:
        return rules.BAD_HEADER.finding(resource.subject, message, hint=hint, line=at.line)

    for key, expected in (("apiVersion", API_VERSION), ("kind", kind)):
        value = resource.node.get(key)
        if value.data != expected:
            found = "missing" if value.data is None else quote(str(value.data))
            yield finding(value, f"{key} is {found}", f"Write {key}: {expected}")
    metadata = resource.node.get("metadata")
    if not resource.name and not metadata.get("generateName").text:
        yield finding(metadata.get("name"), f"The {kind} has no metadata.name", "Give it one.")
    for key, valid in (("name", is_resource_name), ("namespace", is_namespace)):
        value = metadata.get(key)
        if value.text and not valid(value.text):
            example = as_resource_name(value.text)[:63].rstrip("-") or "my-name"
            hint = f"Use lower-case letters, digits and dashes, as in {example}."
            yield finding(value, f"{quote(value.text)} is not a valid {key}", hint)


def check_references(bundle: Bundle) -> Iterator[Finding]:
    for config in bundle.configs:
        for key, name in (("model", config.name), ("profile", config.profile)):
            at = config.node.get(key)
            if left := sources.placeholder(at.text):
                message = f"The {key} is still the placeholder {left}"
                yield bundle.finding(rules.PLACEHOLDER, at, message, placeholder=left)
            elif at.text and not is_resource_name(name):
                message = f"{quote(name)} cannot be the name of a {key} resource"
                guess = as_resource_name(name)
                like = f"It looks like a serving name; the resource may be {guess}. "
                hint = (like if key == "model" and guess else "") + rules.BAD_REFERENCE.fix
                yield bundle.finding(rules.BAD_REFERENCE, at, message, hint=hint)
        if not well_formed(config):
            message = f"{quote(config.reference)} is not name[:arch][:version]"
            hint = f"Write it as {config.name}:1, or {config.name} for the highest version."
            yield bundle.finding(rules.BAD_REFERENCE, config.node.get("model"), message, hint=hint)


def well_formed(config: ModelConfig) -> bool:
    return len(config.suffixes) <= 2 and all(part.split() == [part] for part in config.suffixes)


def check_profiles(bundle: Bundle) -> Iterator[Finding]:
    for config in bundle.configs:
        given = [k for k in ("profile", "profileDefinition") if config.node.get(k).data]
        if config.name and len(given) != 1:
            which = "both profile and" if given else "neither profile nor"
            message = f"{config.name} has {which} profileDefinition"
            yield bundle.finding(rules.ONE_PROFILE, config.node, message)


def check_duplicate_models(bundle: Bundle) -> Iterator[Finding]:
    for config in bundle.configs:
        first = bundle.by_name.get(config.name, config)
        if first is not config:
            # A Model may hold several architectures; whether a bundle may load two is not public.
            other_arch = config.arch and first.arch and config.arch != first.arch
            message = f"{config.name} is in modelConfigs on line {first.node.line} too"
            severity = "warning" if other_arch else "error"
            yield bundle.finding(rules.DUPLICATE_MODEL, config.node, message, severity=severity)


def check_members(bundle: Bundle) -> Iterator[Finding]:
    for pair in bundle.pairs:
        for role in ROLES:
            at, name = pair.node.get(role), pair.name(role)
            if ":" in at.text:
                message = f"The pair's {role} is {quote(at.text)}, not a bare name"
                yield bundle.finding(rules.NOT_BARE, at, message, hint=f"Write {role}: {name}")
            if at.text and name not in bundle.by_name:
                others = bundle.by_name.keys() - {pair.name(other) for other in ROLES}
                message = f"The {role} {quote(name)} is not in modelConfigs"
                hint = did_you_mean(name, others) + rules.NOT_IN_BUNDLE.fix
                yield bundle.finding(rules.NOT_IN_BUNDLE, at, message, hint=hint, model=name)


def check_routing(bundle: Bundle) -> Iterator[Finding]:
    drafts, targets = ({pair.name(role) for pair in bundle.pairs} for role in ROLES)
    for config in bundle.members("draft"):
        # A model that is one pair's draft and another's target has to take requests.
        if config.routable.data in (None, True) and config.name not in targets:
            message = f"The draft {config.name} is routable"
            yield bundle.finding(rules.DRAFT_ROUTABLE, config.routable, message)
    for config in bundle.members("target"):
        if config.routable.data is False and config.name not in drafts:
            message = f"The target {config.name} is not routable"
            yield bundle.finding(rules.TARGET_HIDDEN, config.routable, message)


def check_pairs(bundle: Bundle) -> Iterator[Finding]:
    if not bundle.spec.get("specDecodingPairs").data:
        yield bundle.finding(rules.NO_PAIR, bundle.spec, "The bundle pairs no models")
    earlier: dict[str, list[Pair]] = defaultdict(list)
    for pair in bundle.pairs:
        draft, target = map(pair.name, ROLES)
        if not (draft and target):
            continue
        if draft == target:
            yield bundle.finding(rules.SELF_PAIR, pair.node, f"{target} is paired with itself")
        overlapping = [other for other in earlier[target] if _share_a_tier(pair, other)]
        repeated = [other for other in overlapping if other.name("draft") == draft]
        for other in (repeated or overlapping)[:1]:
            message = (
                f"{target} already has the draft {other.name('draft')} on line {other.node.line}"
            )
            severity = "error" if repeated else "warning"
            yield bundle.finding(rules.DUPLICATE_PAIR, pair.node, message, severity=severity)
        earlier[target].append(pair)


def _share_a_tier(one: Pair, other: Pair) -> bool:
    return not (one.experts and other.experts) or bool(set(one.experts) & set(other.experts))


def check_expert_names(bundle: Bundle) -> Iterator[Finding]:
    rule = rules.BAD_EXPERTS
    for pair in bundle.pairs:
        experts, seen = pair.node.get("experts"), set()
        if experts.data == []:
            message = "experts is empty, which may mean every tier or none"
            yield bundle.finding(rule, experts, message, severity="warning")
        for tier, item in zip(pair.experts, experts.items, strict=True):
            if not TIER.fullmatch(tier):
                message = f"The expert {quote(tier)} is not a sequence-length tier"
                yield bundle.finding(rule, item, message, hint=_tier_hint(tier))
            elif not item.text:
                message, hint = f"The expert {tier} is a number, not text", f'Write "{tier}".'
                yield bundle.finding(rule, item, message, hint=hint, severity="warning")
            elif tier in seen:
                message, hint = f"The expert {tier} is listed twice", "Remove one."
                yield bundle.finding(rule, item, message, hint=hint, severity="warning")
            seen.add(tier)


def _tier_hint(tier: str) -> str | None:
    tidy = tier.lower().replace(" ", "")
    return f"Write {tidy}." if TIER.fullmatch(tidy) else None


def check_batching(bundle: Bundle) -> Iterator[Finding]:
    rule = rules.BAD_BATCHING
    for config in bundle.configs:
        batching = config.node.get("batchingConfig")
        if not isinstance(batching.data, str | dict | None):
            yield bundle.finding(rule, batching, "batchingConfig is neither a name nor a mapping")
        for tier, (key, value, _) in batching.entries.items():
            sizes = value.get("batch_sizes")
            whole = sizes.items and all(type(n) is int and n > 0 for n in sizes.data)
            if not TIER.fullmatch(tier):
                message = f"{quote(tier)} in batchingConfig is not a sequence-length tier"
                yield bundle.finding(rule, key, message, hint=_tier_hint(tier))
            elif sizes.data is None:
                stray = value.entries.keys() - {"batch_sizes", "is_default"}
                instead = f", but has {some([quote(k) for k in sorted(stray)])}" if stray else ""
                yield bundle.finding(rule, key, f"The tier {tier} has no batch_sizes{instead}")
            elif sizes.data != "*" and not whole:
                message = f'The batch_sizes of {tier} are neither "*" nor positive whole numbers'
                yield bundle.finding(rule, sizes, message)
            if not isinstance(value.get("is_default").data, bool | None):
                message = f"is_default of {tier} must be true or false, without quotes"
                yield bundle.finding(rule, value.get("is_default"), message)


def check_names_and_sources(bundle: Bundle) -> Iterator[Finding]:
    """One check, because a placeholder may stand in either."""
    yield from check_references(bundle)
    for config in bundle.configs:
        yield from sources.check_checkpoint(bundle.resource.subject, config.override, config.name)


CHECKS: tuple[Check[Bundle], ...] = (
    Check(check_header, (rules.FRAGMENT, rules.BAD_HEADER)),
    *schema.CHECKS,
    Check(check_names_and_sources, (rules.BAD_REFERENCE, *sources.RULES)),
    Check(check_profiles, (rules.ONE_PROFILE,)),
    Check(check_duplicate_models, (rules.DUPLICATE_MODEL,)),
    Check(check_members, (rules.NOT_IN_BUNDLE, rules.NOT_BARE)),
    Check(check_routing, (rules.DRAFT_ROUTABLE, rules.TARGET_HIDDEN)),
    Check(check_pairs, (rules.SELF_PAIR, rules.DUPLICATE_PAIR, rules.NO_PAIR)),
    Check(check_batching, (rules.BAD_BATCHING,)),
)
