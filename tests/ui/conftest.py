import pytest

from studio.ui.server import running
from tests.support.running import free_range, until


@pytest.fixture
def shared(studio, bases, tunnel):
    with running(studio, free_range(), share=True, models=[bases.root]) as site:
        until(lambda: site.tunnel.link)
        yield site
