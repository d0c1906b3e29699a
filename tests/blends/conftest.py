import pytest
from support.blends import BlendProject, texts


@pytest.fixture
def project(tmp_path):
    """With three sources: `a` in three files, `b` of long documents, and a small `c`."""
    project = BlendProject(tmp_path / "my project")
    many = texts("a", 300)
    project.source("a", many[:2], many[2:150], many[150:])
    project.source("b", texts("b", 100, most_words=80))
    project.source("c", texts("c", 13))
    return project
