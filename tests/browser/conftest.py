import pytest

from tensorscope.browser import bundle


@pytest.fixture
def front_end():
    if not bundle.is_built():
        pytest.skip("this build has no front end")
