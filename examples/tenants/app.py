"""A multi-tenant FastAPI product that gives its users an OpenAI API. See README.md."""

import os
import re
import secrets
from pathlib import Path
from typing import Annotated, Any

import openai
from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.staticfiles import StaticFiles

from deepseek_asgi import Answer, Caller, Gateway, GatewayError, Turn

from .database import AuditRow, Database, User

STATIC = Path(__file__).with_name("static")
# The page holds a token, so it may run no script but its own, and reach no other site.
PAGE_POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'"
ROUTES = ["chat", "responses", "conversations", "completions", "models"]

Token = Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]

# The lengths are bounded, so that a long text can't make the search slow.
EMAIL = re.compile(r"[\w.+-]{1,64}@[\w-]{1,63}(\.[\w-]{1,63}){1,8}")


def redact(text: str) -> str:
    return EMAIL.sub("[email]", text)


def make_gateway(database: Database) -> Gateway:
    # These hooks are sync, so they run in a thread and may block on the database.

    def before(turn: Turn) -> None:
        if "password" in turn.user_text.lower():
            raise GatewayError(403, "Please don't paste passwords.", code="policy")
        turn.instruct(database.user(turn.caller.id).tenant.prompt)
        turn.map_text(redact)

    def after(turn: Turn, answer: Answer) -> None:
        row = AuditRow(turn.caller.id, turn.user_text, answer.text, answer.outcome)
        database.add_to_audit(row)

    store = os.environ.get("DEEPSEEK_ASGI_STORE", "sqlite:///tenants-gateway.sqlite3")
    return Gateway(store=store, before=before, after=after, isolate_callers=True)


def create_app() -> FastAPI:
    database = Database(os.environ.get("DATABASE", "tenants.sqlite3"))
    demo_password = os.environ["DEMO_PASSWORD"]
    gateway = make_gateway(database)
    app = FastAPI(title="Tenants")

    def current_user(token: Token) -> User:
        user = database.user_with_session(token.credentials)
        if user is None:
            raise HTTPException(401, "Log in first.")
        return user

    def current_caller(user: Annotated[User, Depends(current_user)]) -> Caller:
        return Caller(
            user.name,
            account=user.tenant.name,
            cost_budget=user.tenant.monthly_budget,
            budget_period="month",
            requests_per_minute=60,
        )

    app.include_router(gateway.router(caller=current_caller, routes=ROUTES), prefix="/v1")
    app.mount("/static", StaticFiles(directory=STATIC))

    @app.exception_handler(GatewayError)
    def gateway_error(request: Request, error: GatewayError) -> JSONResponse:
        """`spending`, `export` and `erase` raise this when the store is down."""
        return JSONResponse(error.envelope(), error.status)

    @app.get("/", include_in_schema=False)
    def page() -> FileResponse:
        return FileResponse(STATIC / "index.html", headers={"content-security-policy": PAGE_POLICY})

    @app.post("/login")
    def login(name: Annotated[str, Body()], password: Annotated[str, Body()]) -> dict[str, str]:
        is_right = secrets.compare_digest(password.encode(), demo_password.encode())
        token = database.open_session(name) if is_right else None
        if token is None:
            raise HTTPException(401, "Wrong name or password.")
        return {"token": token}

    @app.post("/logout")
    def logout(token: Token) -> None:
        database.close_session(token.credentials)

    @app.post("/summary")
    async def summarize(
        text: Annotated[str, Body(embed=True)], caller: Annotated[Caller, Depends(current_caller)]
    ) -> dict[str, str]:
        """The app's own call. It passes the same hooks, and counts against the same budget."""
        try:
            response = await gateway.openai(caller).responses.create(
                model="deepseek-flash", instructions="Summarize this in a sentence.", input=text
            )
        except openai.APIStatusError as error:
            raise HTTPException(error.status_code, error.body) from error
        return {"summary": response.output_text}

    @app.get("/spending")
    async def spending(caller: Annotated[Caller, Depends(current_caller)]) -> dict[str, object]:
        spent = await gateway.spending(caller)
        return {"spent": spent.cost, "left": spent.cost_left, "resets_at": spent.resets_at}

    @app.get("/my-data")
    async def export(caller: Annotated[Caller, Depends(current_caller)]) -> dict[str, Any]:
        return await gateway.export(caller)

    @app.delete("/my-data", status_code=204)
    async def erase(caller: Annotated[Caller, Depends(current_caller)]) -> None:
        """Erase the user's chats. The audit table and the spending are the tenant's, and stay."""
        await gateway.erase(caller)

    @app.get("/audit")
    def audit(user: Annotated[User, Depends(current_user)]) -> list[AuditRow]:
        return database.audit_of(user.tenant)

    return app
