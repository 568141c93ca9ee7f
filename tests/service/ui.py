"""Steps in the Prefect UI and on the review site."""

PASSWORD = "twelve or more letters"


def log_in(page, service):
    page.goto(service.addresses["ui"])
    page.locator("input[type=password]").fill(service.password)
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Deployments").first.wait_for()


def open_form(page, service, deployment):
    page.goto(f"{service.addresses['ui']}/v2/deployments/deployment/{service.deployment(deployment)['id']}/run")


def submit(page):
    """The new flow run."""
    with page.expect_response("**/create_flow_run") as answer:
        page.get_by_role("button", name="Submit").click()
    flow_run = answer.value.json()["id"]
    page.goto("about:blank")  # the UI's polling would compete with the run
    return flow_run


def open_artifact(page, service, flow_run, key):
    (found,) = service.ask(
        "artifacts/filter", flow_runs={"id": {"any_": [flow_run]}}, artifacts={"key": {"any_": [key]}}
    )
    page.goto(f"{service.addresses['ui']}/v2/artifacts/artifact/{found['id']}")


def log_in_to_review(page, name):
    """From the login page."""
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Log in").click()
    page.get_by_role("button", name="Log out").wait_for()


def start_on_site(page, service, name):
    """The page that follows the run."""
    page.goto(service.addresses["review"])
    with page.expect_response(f"**/start/{name}") as answer:
        page.get_by_role("button", name=f"Run {name}", exact=True).click()
    page.wait_for_load_state()
    return service.addresses["review"] + answer.value.headers["location"]


def download_zip(page, folder):
    with page.expect_download() as download:
        page.get_by_role("link", name=".zip").click()
    download.value.save_as(path := folder / download.value.suggested_filename)
    return path
