static __global__ void saxpy(float a, const float *x, float *y, size_t count) {
    size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
    if (i < count)
        y[i] += a * x[i];
}

extern "C" int launch_saxpy(float a, const float *x, float *y, size_t count, cudaStream_t stream) {
    saxpy<<<count / 256 + 1, 256, 0, stream>>>(a, x, y, count);
    return cudaGetLastError();
}
