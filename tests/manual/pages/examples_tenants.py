from examples.tenants.app import create_app


def setup(page, monkeypatch):
    monkeypatch.setenv("DEMO_PASSWORD", "open-sesame")
    page.names["app"] = create_app()
