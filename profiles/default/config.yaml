# Snakemake reads this by itself, and it overrides a site's profile, so it sets no cores or limits.
# The data folder has its own lock and knows what is stale, and no file is ever seen half-written,
# so Snakemake's own book-keeping is not needed.
nolock: true
ignore-incomplete: true
rerun-triggers: [mtime]
scheduler: greedy
# Otherwise Snakemake weighs every waiting job each time that one ends.
scheduler-subsample: 32
