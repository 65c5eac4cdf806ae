"""The page on the language, for an author or a model's prompt."""

from importlib.resources import files


def language_page() -> str:
    return files("spectre.scripts").joinpath("language.md").read_text(encoding="utf-8")
