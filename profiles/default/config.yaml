# Snakemake reads this by itself. The data folder has its own lock and knows what is stale, and
# every file is renamed into place, so Snakemake's own book-keeping is not needed.
nolock: true
ignore-incomplete: true
rerun-triggers: [mtime]
scheduler: greedy
cores: all
resources:
  downloads: 8 # At once.
