"""Rules about ModelBundles: their files, what they refer to, the cluster, and edits."""

from draftdock.findings.finding import Rule
from draftdock.kube.rules import CRD_MISSING as CRD_MISSING
from draftdock.kube.rules import DENIED as DENIED
from draftdock.kube.rules import NO_CREDENTIALS as NO_CREDENTIALS
from draftdock.kube.rules import UNREACHABLE as UNREACHABLE

# Files and documents

NO_BUNDLE = Rule(
    "BND002",
    "error",
    "The files hold Kubernetes resources, and a ModelBundle among them",
    why="A file with no bundle in it would otherwise pass without being checked.",
    fix="Give the file with the bundle, or export one: kubectl get modelbundle NAME -o yaml",
)
RETIRED = Rule(
    "BND003",
    "error",
    "The retired Bundle format is not used",
    why="SambaStack's support for the Bundle and BundleTemplate kinds ended on 2026-09-30.",
    fix="Write a ModelBundle: each model goes in modelConfigs with a profile, and each "
    "draft_model becomes an entry of specDecodingPairs.",
)
FRAGMENT = Rule(
    "BND004",
    "warning",
    "The bundle is a whole resource",
    why="A bare spec is checked as a bundle's, but kubectl cannot apply it as it is.",
    fix="Add `apiVersion: sambanova.ai/v1alpha1`, `kind: ModelBundle` and metadata.name, or "
    "paste the fragment into the whole bundle.",
)
BAD_HEADER = Rule(
    "BND005",
    "error",
    "apiVersion, kind, name and namespace are valid",
    why="kubectl or the API server refuses the resource.",
    fix="Use `apiVersion: sambanova.ai/v1alpha1`, `kind: ModelBundle`, and a name of at most 253 "
    "lower-case letters, digits, dashes and dots.",
)
BAD_VALUE = Rule(
    "BND006",
    "error",
    "Required keys are present, and values have the right type",
    why='A quoted "false" is text, and an entry without its dash is a mapping, not a list.',
    fix="Correct the value, and check the indentation around it.",
)
WRONG_KEY = Rule(
    "BND007",
    "error",
    "No key is misspelt or misplaced",
    why="The API server refuses such a key or drops it. A dropped override means that the stock "
    "checkpoint is served, with no sign of it.",
    fix="Rename or move the key.",
)
UNKNOWN_KEY = Rule(
    "BND008",
    "warning",
    "Every key is a known one",
    why="No schema of the resource is public, so an unknown key may be a mistake or newer than "
    "draftdock. Edits keep it.",
    fix="Check the key with: kubectl explain modelbundle.spec --recursive",
)
DEFINED_TWICE = Rule(
    "BND009",
    "warning",
    "A file defines each resource once",
    why="kubectl applies both in turn, so only the last one takes effect.",
    fix="Rename or remove one of them.",
)

# Models and pairs

BAD_REFERENCE = Rule(
    "BND010",
    "error",
    "Models and profiles are named as resources",
    why="A model is name[:arch][:version], where the name is a Model's metadata.name: lower-case "
    "letters, digits, dashes and dots. The name that requests use is another one.",
    fix="Use a name from: kubectl get models,modelprofiles",
)
ONE_PROFILE = Rule(
    "BND011",
    "error",
    "Each model has exactly one of profile and profileDefinition",
    why="The profile says which compiled programs run the model.",
    fix="Name a profile, or define one inline, but not both.",
)
DUPLICATE_MODEL = Rule(
    "BND012",
    "error",
    "No model is in modelConfigs twice",
    why="Pairs and requests name a model without its version, so two entries are ambiguous.",
    fix="Keep one entry for each model.",
)
NOT_IN_BUNDLE = Rule(
    "BND013",
    "error",
    "Both models of each pair are in modelConfigs",
    why="A pair only links two models that the bundle loads. It does not load them.",
    fix="Add the model to modelConfigs, with its profile.",
)
NOT_BARE = Rule(
    "BND014",
    "error",
    "Pairs use bare names",
    why="The architecture and the version belong in modelConfigs, not in the pair.",
    fix="Remove the colon and what follows it.",
)
DRAFT_ROUTABLE = Rule(
    "BND015",
    "warning",
    "The draft is not routable",
    why="A routable draft is listed by the API and takes requests of its own.",
    fix="Add `routable: false` under the draft's modelSettings.",
)
TARGET_HIDDEN = Rule(
    "BND016",
    "warning",
    "The target is routable",
    why="No request reaches a target that is not routable. Often the two roles are swapped.",
    fix="Move `routable: false` to the draft, or swap draft and target in the pair.",
)
SELF_PAIR = Rule(
    "BND017",
    "error",
    "No model is its own draft",
    why="Drafting with the target itself costs more than it saves.",
    fix="Name a smaller model as the draft.",
)
DUPLICATE_PAIR = Rule(
    "BND018",
    "error",
    "A target has one pair for each tier",
    why="A repeated pair is an error. Two different drafts for one tier give a warning, because "
    "which of them the platform uses is not documented.",
    fix="Remove one pair, or give the two different tiers under experts.",
)
BAD_EXPERTS = Rule(
    "BND019",
    "error",
    "experts lists sequence-length tiers that the target has",
    why="The pair applies only to the listed tiers, so a wrong one turns speculation off.",
    fix="List tiers such as [8k, 16k], or remove experts to pair every tier.",
)
BAD_BATCHING = Rule(
    "BND020",
    "error",
    "batchingConfig is a name, or maps tiers to batch sizes",
    why="It chooses which compiled configurations the bundle loads.",
    fix='Write tiers such as `8k: {batch_sizes: [1, 4]}`; "*" means every batch size.',
)
BAD_SOURCE = Rule(
    "BND021",
    "error",
    "A checkpoint's source is a folder that the platform can address",
    why="The cluster reads gs:// and nfs:// folders. It sees neither your disk nor the Hub.",
    fix="Use the source: value that draftdock upload prints.",
)
PLACEHOLDER = Rule(
    "BND022",
    "error",
    "No placeholder is left",
    why="kubectl substitutes nothing, so the platform would take <BUCKET_NAME> literally.",
    fix="Replace it with the real value.",
)
BAD_CHECKPOINT_STATUS = Rule(
    "BND023",
    "error",
    "checkpoint_status is stable or preview",
    why="These are the values seen in the platform's resources. A misspelling of one is an "
    "error; an absent or unknown value is a warning.",
    fix="Write `checkpoint_status: stable` beside source.",
)
NO_PAIR = Rule(
    "BND024",
    "info",
    "The bundle has a pair",
    why="Without specDecodingPairs the bundle is valid, but nothing is decoded speculatively.",
    fix="Add specDecodingPairs, with a draft and a target.",
)
OTHER_BUNDLE = Rule(
    "BND025",
    "warning",
    "A ModelDeployment does not misspell the name of a bundle beside it",
    why="It would wait for a bundle that does not exist, or serve another one than was checked.",
    fix="Correct spec.bundle, unless it means another bundle that is already applied.",
)

# What the bundle refers to

MODEL_MISSING = Rule(
    "BND030",
    "error",
    "Every model is a Model resource",
    why="The operator takes the checkpoint and the tokenizer from the Model of that name.",
    fix="Use a name from `kubectl get models`, or add the Model: bundle set-checkpoint --register",
)
SERVING_NAME = Rule(
    "BND031",
    "error",
    "No serving name stands for a resource name",
    why="Requests use a Model's spec.name or an alias. Bundles use its metadata.name.",
    fix="Use the Model's metadata.name.",
)
VERSION_MISSING = Rule(
    "BND032",
    "error",
    "The Model has the architecture and the version that are named",
    why="They select one entry of the Model's spec.checkpoints.",
    fix="Name one that exists, or leave the version out to get the highest.",
)
PROFILE_MISSING = Rule(
    "BND033",
    "error",
    "Every profile is a ModelProfile resource",
    why="Without the profile there is no compiled program to run the model.",
    fix="Use a name from: kubectl get modelprofiles",
)
NOT_SPECULATIVE = Rule(
    "BND034",
    "error",
    "The target's profile has the speculative_decoding feature",
    why="Only such a profile is compiled to verify a draft's tokens.",
    fix="Choose a profile that `draftdock bundle pairs` lists as supporting it.",
)
COVERAGE = Rule(
    "BND035",
    "warning",
    "The draft covers the target's sequence lengths and batch sizes",
    why="Under the earlier Bundle format each speculative configuration needed a draft "
    "configuration of the same length and batch size. That may still hold, so a gap is a warning.",
    fix="Narrow the pair's experts or the target's batchingConfig, or change the draft's profile.",
)
OTHER_ARCH = Rule(
    "BND036",
    "warning",
    "The profile is for the model's architecture",
    why="A profile's model_arch should be a key of the Model's spec.checkpoints. The operator "
    "does not compare a checkpoint with its profile.",
    fix="Choose a profile of the model's architecture.",
)
BATCHING_MISSING = Rule(
    "BND037",
    "warning",
    "The profile offers what batchingConfig asks for",
    why="A bundle can only load the configurations that were compiled for the profile.",
    fix="Choose among the profile's batching configs, tiers and batch sizes.",
)
NO_RESOURCES = Rule(
    "BND038",
    "error",
    "The resources to check against hold Models or ModelProfiles",
    why="With none, no name can be checked. Usually the namespace or the file is the wrong one.",
    fix="Check the namespace, or export: kubectl -n NS get models,modelprofiles -o yaml",
    unchecked=True,
)
OTHER_NAMESPACE = Rule(
    "BND039",
    "error",
    "--namespace agrees with the bundle's own",
    why="kubectl refuses to apply a resource to another namespace than the one that it names.",
    fix="Change --namespace or metadata.namespace.",
)
CHECKPOINT_UNKNOWN = Rule(
    "BND040",
    "error",
    "With --checkpoints, each pair's sources are known and on GCS",
    why="A pair whose checkpoints cannot be read from here has not been validated.",
    fix="Run draftdock validate-sd on mounted or local copies of the two checkpoints.",
    unchecked=True,
)

# Status

BUNDLE_MISSING = Rule(
    "BND054",
    "error",
    "The bundle is in the namespace",
    why="A bundle has a status only after it is applied.",
    fix="Apply the bundle with kubectl, or check its name and --namespace.",
    unchecked=True,
)
REJECTED = Rule(
    "BND060",
    "error",
    "The operator accepted the bundle",
    why="A bundle that fails the operator's validation is not deployed.",
    fix="Correct the bundle and apply it again. `bundle lint --cluster` finds the usual causes.",
)
LEGALIZER_ERROR = Rule(
    "BND061",
    "error",
    "The legalizer found no error",
    why="The legalizer checks that the bundle's models and configurations fit on a node.",
    fix="Correct what it names. If memory is short, load fewer models, tiers or batch sizes.",
)
LEGALIZER_WARNING = Rule(
    "BND062",
    "warning",
    "The legalizer gave no warning",
    why="The bundle can be deployed, but the legalizer has a remark on it.",
    fix="Read the remark before you deploy.",
)
PENDING = Rule(
    "BND063",
    "error",
    "The operator has judged the current spec",
    why="A status that is absent, in progress or about an earlier generation says nothing about "
    "the bundle as it is now.",
    fix="Wait for it with --wait SECONDS. If it never comes, check that the operator is running.",
    unchecked=True,
)
UNDATED = Rule(
    "BND064",
    "warning",
    "The status of an edited bundle says which generation it describes",
    why="Without observedGeneration, the verdict on an earlier spec looks like a current one.",
    fix="If you have just applied a change, look again in a minute.",
)
NOT_DEPLOYED = Rule(
    "BND065",
    "info",
    "A ModelDeployment uses the bundle",
    why="A bundle serves nothing until a deployment names it.",
    fix="Apply a ModelDeployment whose spec.bundle is the bundle's name.",
)
DEPLOYMENT_FAILED = Rule(
    "BND066",
    "error",
    "No deployment of the bundle reports a failure",
    why="A valid bundle is still not served if its deployment is rejected.",
    fix="See: kubectl describe modeldeployment NAME",
)

# Edits

NOTHING_TO_EDIT = Rule(
    "BND070",
    "error",
    "--model names one entry of one bundle",
    why="Nothing is edited on a guess.",
    fix="Give a name from modelConfigs, and --bundle if the file has several bundles.",
    unchecked=True,
)
UNSAFE_EDIT = Rule(
    "BND071",
    "error",
    "The edit changes nothing but what was asked",
    why="The edited text is parsed again and compared with the intended result. They differ when "
    "the value has an anchor that other entries share, or the YAML is unusual.",
    fix="Give the entry values of its own in place of the shared anchor, or edit it by hand.",
    unchecked=True,
)
NAME_TAKEN = Rule(
    "BND072",
    "error",
    "The name to register is free",
    why="Applying a Model under an existing name would replace that Model for every bundle.",
    fix="Choose another name.",
    unchecked=True,
)
MODEL_INCOMPLETE = Rule(
    "BND073",
    "warning",
    "The registered Model's architecture, tokenizer and owner are known",
    why="The platform requires them. They are copied from the Model that is replaced, if "
    "draftdock can see it.",
    fix="Pass --resources or --cluster, or give --arch, --tokenizer_path and --owner.",
)
