import pytest

from planeguard.kube.client import Client
from planeguard.kube.connection import load_connection


@pytest.fixture
async def client(sandbox, proxy):
    connection = await load_connection(str(sandbox.kubeconfig_for(server=proxy.url)))
    async with Client(connection) as client:
        yield client
