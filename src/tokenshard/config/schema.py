"""Prints the config's JSON Schema, which editors read from config/schema.json."""

import json

from tokenshard.config.settings import Settings

if __name__ == "__main__":
    print(json.dumps(Settings.model_json_schema(), indent=1))
