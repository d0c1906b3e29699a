# What users ask for by a folder's path. Such a target is a rule that bears the path as its name and
# declares no output, since a `directory()` output would miss a deleted shard.

from tokenshard.report.step import Report, built_first

DATASETS = [("datasets", f"{settings.corpus}_{variant}") for variant in settings.variants]
BLENDS = [("blends", name) for name in settings.blends]
HAS_CORPUS = settings.docs is not None or settings.shards_from == "published"
CONFIGURED = DATASETS if HAS_CORPUS or not BLENDS else BLENDS
NAMED = [*DATASETS, *BLENDS, ("manifest.json",), ("report.html",)]

# Snakemake does not tell a Snakefile what was asked for, so the command line is read here. That
# also lets a file be asked for however its path is spelt.
ASKED = {argument: targets.names_in(build, argument) for argument in ARGUMENTS}
BEFORE_REPORT = [
    n for n in ASKED.values() if n and n[0] in targets.TOP_NAMES and n[0] != "report.html"
]
build.get(Report, "report").comes_after = lambda: [
    work for names in built_first(build, BEFORE_REPORT) for work in targets.find(build, *names)
]

for target, names in ({str(DATA.joinpath(*names)): names for names in NAMED} | ASKED).items():
    if names == ("manifest.json",) or (names and names[0] in targets.TOP_NAMES):

        rule:
            name:
                target
            input:
                [provider(*each) for each in (CONFIGURED if "manifest.json" in names else [names])],
                captioned_results(),

    elif not names and "=" not in target and {*targets.TOP_NAMES} & {*Path(target).parts}:

        rule:
            name:
                target
            input:
                refuse_misplaced(target),
