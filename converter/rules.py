"""Rules about a conversion: its source, its adapter and its destination."""

from draftdock.findings.finding import Rule

NOT_CONVERTIBLE = Rule(
    "CKP080",
    "error",
    "The architecture can be converted",
    why="Mixture-of-experts models are served in private packed layouts, and other architectures "
    "need a plug-in that lists their tensors.",
    fix="Use the platform's own checkpoint as the target; inspect and validate-sd still check it "
    "with --allow_unchecked. For a dense model, install or write a plug-in.",
)
OVERLAP = Rule(
    "CKP081",
    "error",
    "The output is apart from every input",
    why="draftdock never writes to a source folder.",
    fix="Choose an --output_path that is not a source, inside one or around one.",
    unchecked=True,
)
OCCUPIED = Rule(
    "CKP082",
    "error",
    "The output folder is new, empty or this conversion's own",
    why="Files of two checkpoints in one folder can load as a mix, and nothing that draftdock "
    "did not write is ever replaced.",
    fix="Choose a new or empty folder. --force replaces only an earlier output of draftdock.",
    unchecked=True,
)
NO_SPACE = Rule(
    "CKP083",
    "error",
    "The destination has room for the output",
    why="A conversion that cannot finish should not start.",
    fix="Free some space, or choose an --output_path on a larger disk.",
    unchecked=True,
)
BUSY = Rule(
    "CKP084",
    "error",
    "No other run is writing the same output",
    why="Two runs must not mix. Only parts of one conversion may share an output.",
    fix="Wait for the other run or stop it. Give every --part the same source, flags and N.",
    unchecked=True,
)
SOURCE_CHANGED = Rule(
    "CKP085",
    "error",
    "The source stays the same during the run",
    why="The output would mix two versions of the model.",
    fix="Wait until the trainer or download has finished, then run the same command again.",
    unchecked=True,
)
SIDE_FILE_LEFT = Rule(
    "CKP086",
    "warning",
    "Side files are what their names say",
    why="A link named like a licence or a config could pull a private file into an upload, so "
    "such a file is not copied.",
    fix="If the file belongs to the model, replace the link with the file itself.",
)
BAD_ADAPTER = Rule(
    "CKP087",
    "error",
    "The adapter is whole and fits its base model",
    why="An adapter of another base, or with tensors missing, would merge into a wrong model.",
    fix="Give the base model that adapter_config.json names, and the adapter as PEFT saved it.",
)
ADAPTER_OPTION = Rule(
    "CKP088",
    "error",
    "Every option of the adapter is implemented",
    why="Leaving an option out would silently give other weights than were trained.",
    fix="Merge the adapter with peft's merge_and_unload, save the model, and convert that.",
)
ADAPTER_UNTIES = Rule(
    "CKP089",
    "warning",
    "The adapter treats a tied embedding and head alike",
    why="Each gets only its own update, as in training and as peft merges an untied copy of the "
    "base. peft's merge of the tied base adds every update to both, which is another model.",
    fix="Nothing, unless you meant to reproduce that; then merge with peft and convert the result.",
)
NOT_MOUNTED = Rule(
    "CKP090",
    "warning",
    "In a container, the output is on a mounted folder",
    why="A host path that was passed by mistake is created inside the container, and is lost with "
    "it. A CI job that uploads from the same container can ignore this.",
    fix="Mount a folder with -v HOST_FOLDER:/work, and give a path under /work.",
)
