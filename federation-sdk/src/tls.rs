/// Makes ring the process's TLS provider, unless the application chose one.
/// With no choice made, rustls panics in a build that has two providers.
pub fn choose_tls_provider() {
    // Deprecated for lacking post-quantum ciphers. The alternative is a long C build.
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
}
