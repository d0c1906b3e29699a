# What users ask for. A target is a rule that bears its path as a name, and declares no output.

from tokenshard.blends.steps import blend_target
from tokenshard.pipeline.fetching import PUBLISHED_DOCS
from tokenshard.pipeline.targets import dataset_target, misplaced_target, names_in, tokenizer_target
from tokenshard.published import targets as published
from tokenshard.report.step import Report, built_first, report_target

TARGETS = {"datasets": dataset_target, "tokenizers": tokenizer_target, "blends": blend_target}
TARGETS[PUBLISHED_DOCS] = published.documents_target
if settings.shards_from == "published":
    TARGETS |= {"datasets": published.dataset_target, "tokenizers": published.tokenizer_target}
CONFIGURED = [("datasets", f"{settings.corpus}_{variant}") for variant in settings.variants]

ASKED = [names_in(build, argument) for argument in sys.argv[1:]]
REPORTED = built_first(build, [names for names in ASKED if names and names[0] in TARGETS])
build.get(Report, "report").comes_after = lambda: [
    TARGETS[top](build, *names) for top, *names in REPORTED
]
TARGETS["report.html"] = report_target


# Snakemake does not tell a Snakefile what was asked for, so the command line is read here.
for target in dict.fromkeys([*(str(build.root.joinpath(*n)) for n in CONFIGURED), *sys.argv[1:]]):
    names = names_in(build, target)
    if names == ("manifest.json",) or (names and names[0] in TARGETS):

        rule:
            name:
                target
            input:
                [provider(*each) for each in ([names] if names[0] in TARGETS else CONFIGURED)],
                captioned_results(),

    elif not names and "=" not in target and TARGETS.keys() & Path(target).parts:

        rule:
            name:
                target
            input:
                records_of(lambda _, target=target: misplaced_target(build, target)),
