# Snakemake reads this by itself, and it overrides a site's profile, so it sets no cores or limits.
# The data folder has its own lock and knows what is stale, and no file is ever seen half-written,
# so Snakemake's own book-keeping is not needed.
nolock: true
ignore-incomplete: true
rerun-triggers: [mtime]
scheduler: greedy
# Otherwise Snakemake weighs every waiting job each time that one ends.
scheduler-subsample: 32
# It shows the progress of a run in place of each job; see docs/running.md.
logger: [tokenshard]
# Snakemake reads --configfile before the Snakefile, and a bad one would end in a traceback. It reads
# this file earlier still, as a template, so the config is checked from here.
__use_yte__: true
__definitions__:
  - import sys
  - from tokenshard.config.command_line import check_arguments
  - from tokenshard.errors import plain_errors
  - "with plain_errors(): check_arguments(sys.argv[1:])"
