//! The responses to requests that are turned away, in HTTP and in gRPC.

use core::time::Duration;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode};

use crate::denied::Denied;

pub(super) enum Refusal {
    Limited(StatusCode, Denied),
    NoKey(StatusCode, &'static str),
}

enum GrpcCode {
    InvalidArgument = 3,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    Internal = 13,
    Unauthenticated = 16,
}

impl Refusal {
    pub(super) fn response_to<B: Default>(self, request: &Parts) -> Response<B> {
        let mut response = Response::new(B::default());
        let (status, code, message, wait) = match self {
            Self::Limited(status, denied) => {
                response.extensions_mut().insert(denied);
                (status, GrpcCode::ResourceExhausted, "too many requests", denied.retry_after())
            }
            Self::NoKey(status, cause) => {
                response.headers_mut().insert("rate-limit-error", HeaderValue::from_static(cause));
                (status, GrpcCode::for_missing_key(status), cause, None)
            }
        };
        let headers = response.headers_mut();
        if let Some(wait) = wait {
            headers.insert(RETRY_AFTER, rounded_up(wait, Duration::from_secs(1)));
        }
        let Some(content_type) = grpc_content_type(request) else {
            *response.status_mut() = status;
            return response;
        };
        // gRPC fails a call with status 200; its clients would read 429 as UNAVAILABLE.
        headers.insert(CONTENT_TYPE, content_type.clone());
        headers.insert("grpc-status", (code as u16).into());
        headers.insert("grpc-message", HeaderValue::from_static(message));
        if let Some(wait) = wait {
            headers.insert("grpc-retry-pushback-ms", rounded_up(wait, Duration::from_millis(1)));
        }
        response
    }
}

impl GrpcCode {
    fn for_missing_key(status: StatusCode) -> Self {
        match status {
            StatusCode::UNAUTHORIZED => Self::Unauthenticated,
            StatusCode::FORBIDDEN => Self::PermissionDenied,
            StatusCode::TOO_MANY_REQUESTS => Self::ResourceExhausted,
            _ if status.is_client_error() => Self::InvalidArgument,
            _ => Self::Internal,
        }
    }
}

/// The prefix covers `+proto` and gRPC-Web too.
fn grpc_content_type(request: &Parts) -> Option<&HeaderValue> {
    let content_type = request.headers.get(CONTENT_TYPE)?;
    content_type.as_bytes().starts_with(b"application/grpc").then_some(content_type)
}

fn rounded_up(wait: Duration, unit: Duration) -> HeaderValue {
    // A refusal's wait fits 64 bits even in nanoseconds.
    (wait.as_nanos().div_ceil(unit.as_nanos()) as u64).into()
}
