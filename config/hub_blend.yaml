# 10B tokens from public datasets on the Hub. See what it will download, and then build it:
#   tokenshard plan web --configfile config/hub_blend.yaml
#   snakemake data/blends/web --configfile config/hub_blend.yaml
variants: []
blends:
  web:
    tokenizer: gpt2
    phases:
      - {name: phase1, blend: config/blends/hub_phase1.json, tokens: 9B}
      - {name: phase2, blend: config/blends/hub_phase2.json, tokens: 1B}
