/* Like the stub that the CUDA Toolkit ships for linking: every call says that it is a stub. */
enum { stub_library = 34 };

int cuInit(void) {
    return stub_library;
}
int cuDriverGetVersion(void) {
    return stub_library;
}
int cuGetProcAddress_v2(void) {
    return stub_library;
}
