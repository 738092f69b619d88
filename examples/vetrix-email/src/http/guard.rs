//! Lets only an administrator through.

use axum::{
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::{App, HttpError, pages};

pub(super) async fn require_admin(
    State(app): State<App>,
    request: Request,
    next: Next,
) -> Response {
    match app.auth.admit(request.method(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err(_) if request.uri().path().starts_with("/api/") => {
            let error = HttpError(
                StatusCode::UNAUTHORIZED,
                "send the admin token as a Bearer header".into(),
            );
            ([(header::WWW_AUTHENTICATE, "Bearer")], error).into_response()
        }
        Err(denial) => pages::sign_in::ask(denial, request.method(), request.uri().path()),
    }
}
