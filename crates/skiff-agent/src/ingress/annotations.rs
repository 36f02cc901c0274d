//! What becomes of each of ingress-nginx's annotations in Traefik 3.7.1's `kubernetesIngressNGINX` provider.

pub const NGINX: &str = "nginx.ingress.kubernetes.io/";
pub const TRAEFIK: &str = "traefik.ingress.kubernetes.io/";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Support {
    /// Honoured, with a value of any text.
    Text,
    /// Honoured if it is true or false.
    Boolean,
    /// Honoured if it is a whole number.
    Integer,
    /// Not honoured, which would let in requests that ingress-nginx keeps out.
    Unsafe,
    /// Not honoured.
    Missing,
}

/// `name` is without its prefix.
pub fn support(name: &str) -> Support {
    match name {
        "affinity"
        | "affinity-canary-behavior"
        | "allowlist-source-range"
        | "app-root"
        | "auth-method"
        | "auth-realm"
        | "auth-response-headers"
        | "auth-secret"
        | "auth-secret-type"
        | "auth-signin"
        | "auth-tls-secret"
        | "auth-tls-verify-client"
        | "auth-type"
        | "auth-url"
        | "backend-protocol"
        | "canary-by-cookie"
        | "canary-by-header"
        | "canary-by-header-pattern"
        | "canary-by-header-value"
        | "client-body-buffer-size"
        | "cors-allow-headers"
        | "cors-allow-methods"
        | "cors-allow-origin"
        | "cors-expose-headers"
        | "custom-http-errors"
        | "default-backend"
        | "denylist-source-range"
        | "permanent-redirect"
        | "proxy-body-size"
        | "proxy-buffer-size"
        | "proxy-buffering"
        | "proxy-http-version"
        | "proxy-max-temp-file-size"
        | "proxy-next-upstream"
        | "proxy-request-buffering"
        | "proxy-ssl-name"
        | "proxy-ssl-secret"
        | "proxy-ssl-server-name"
        | "proxy-ssl-verify"
        | "rewrite-target"
        | "server-alias"
        | "session-cookie-domain"
        | "session-cookie-name"
        | "session-cookie-path"
        | "session-cookie-samesite"
        | "temporal-redirect"
        | "upstream-hash-by"
        | "upstream-vhost"
        | "whitelist-source-range"
        | "x-forwarded-prefix" => Support::Text,

        "auth-tls-pass-certificate-to-upstream"
        | "canary"
        | "cors-allow-credentials"
        | "enable-cors"
        | "enable-global-auth"
        | "force-ssl-redirect"
        | "from-to-www-redirect"
        | "service-upstream"
        | "session-cookie-secure"
        | "ssl-passthrough"
        | "ssl-redirect"
        | "use-regex" => Support::Boolean,

        "canary-weight"
        | "canary-weight-total"
        | "cors-max-age"
        | "limit-burst-multiplier"
        | "limit-connections"
        | "limit-rpm"
        | "limit-rps"
        | "permanent-redirect-code"
        | "proxy-buffers-number"
        | "proxy-connect-timeout"
        | "proxy-next-upstream-timeout"
        | "proxy-next-upstream-tries"
        | "proxy-read-timeout"
        | "proxy-send-timeout"
        | "session-cookie-expires"
        | "session-cookie-max-age"
        | "temporal-redirect-code" => Support::Integer,

        // ingress-nginx, too, answers 503 for `custom-headers` until an administrator allows each header.
        "auth-proxy-set-headers"
        | "auth-snippet"
        | "auth-tls-match-cn"
        | "configuration-snippet"
        | "custom-headers"
        | "enable-modsecurity"
        | "enable-owasp-core-rules"
        | "modsecurity-snippet"
        | "server-snippet"
        | "stream-snippet" => Support::Unsafe,

        _ => Support::Missing,
    }
}

/// Those that decide who is let in, and that Traefik honours.
pub const ACCESS: [&str; 6] = [
    "allowlist-source-range",
    "auth-tls-secret",
    "auth-type",
    "auth-url",
    "denylist-source-range",
    "whitelist-source-range",
];

/// Traefik's own that may decide who is let in.
pub const TRAEFIK_ACCESS: [&str; 3] = ["router.entrypoints", "router.middlewares", "router.tls.options"];

/// As Go's `strconv.ParseBool` reads it, which ingress-nginx uses. Traefik knows only `true`.
pub fn boolean(value: &str) -> Option<bool> {
    match value {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}
