# From the repository's root:
#   docker build --file deploy/Dockerfile --tag gatherd .
#   docker build --file deploy/Dockerfile --tag gatherd:ascend --target ascend .

# Any image that has micromamba and bash.
ARG BUILD_IMAGE=mambaorg/micromamba:2
# These two need glibc 2.34 or later.
ARG BASE_IMAGE=debian:12-slim
ARG CANN_IMAGE=ascendai/cann:8.5.0-910b-ubuntu22.04-py3.11


FROM ${BUILD_IMAGE} AS build
USER root
ENV CONDA_PKGS_DIRS=/var/cache/conda CCACHE_DIR=/var/cache/ccache CCACHE_COMPILERCHECK=content

# Debian's gRPC predates fixes for HTTP/2 denial-of-service flaws, so all comes from conda-forge. It
# is installed where it will run, which keeps the paths inside its libraries true. nvcc stands
# apart, since its package refuses GCC 16. A later one would need a driver newer than 580.
RUN --mount=type=cache,target=/var/cache/conda,sharing=locked \
    platform=linux-$(uname -m | sed s/x86_//) && \
    micromamba create --yes --quiet --override-channels --channel conda-forge --prefix /opt/gatherd \
      ccache cli11 cmake=4.4 "gxx_$platform=16" libgrpc=1.83 libhwy ninja nlohmann_json \
      prometheus-cpp spdlog "sysroot_$platform=2.34" tbb-devel utfcpp xxhash && \
    micromamba create --yes --quiet --override-channels --channel conda-forge --prefix /opt/cuda \
      cuda-nvcc-impl cuda-version=13.0 && \
    cd /var/cache/conda && mkdir /licenses && \
    find . -path '*/info/licenses' -exec sh -c 'cp -r "$1" "/licenses/$(basename "${1%/*/*}")"' - {} \;

WORKDIR /src
COPY . .
ARG CMAKE_BUILD_PARALLEL_LEVEL
# /run/gatherd is for the socket and /data for --data-dir, whichever user the container runs as.
RUN --mount=type=cache,target=/var/cache/ccache \
    micromamba run --prefix /opt/gatherd bash -ec '\
      export CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_CUDA_COMPILER_LAUNCHER=ccache; \
      export CUDACXX=/opt/cuda/bin/nvcc; \
      cmake -B /build -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_UNITY_BUILD=ON \
        -DCMAKE_INSTALL_PREFIX=/opt/gatherd -DCMAKE_PREFIX_PATH=/opt/gatherd; \
      cmake --build /build --target gatherd gatherd-cuda-worker gatherctl; \
      cmake --install /build --component programs; \
      deploy/collect /opt/gatherd/bin /opt/gatherd /licenses /image/opt/gatherd; \
      install --mode 644 -Dt /image/opt/gatherd/ssl /opt/gatherd/ssl/cacert.pem; \
      install --mode 1777 -d /image/run/gatherd /image/data'


FROM ${CANN_IMAGE} AS ascend
COPY --from=build /image /
# As in the last target. CANN writes its logs under HOME.
ENV PATH=/opt/gatherd/bin:$PATH \
    GATHERD_LISTEN=0.0.0.0:50051,unix:/run/gatherd/gatherd.sock \
    GATHERD_ADDRESS=unix:/run/gatherd/gatherd.sock \
    GRPC_DEFAULT_SSL_ROOTS_FILE_PATH=/opt/gatherd/ssl/cacert.pem \
    HOME=/run/gatherd
USER 65532:65532
VOLUME /run/gatherd
EXPOSE 50051
HEALTHCHECK --interval=10s --start-period=10m CMD ["gatherctl", "health"]
ENTRYPOINT ["bash", "-c", "source /usr/local/Ascend/ascend-toolkit/set_env.sh && exec gatherd \"$@\"", "-"]
CMD []


FROM ${BASE_IMAGE} AS gatherd
COPY --from=build /image /
# The server refuses this address unless it has TLS and authentication, or --insecure. The socket
# serves the health check, which therefore needs no certificates.
# NVIDIA_VISIBLE_DEVICES is left to whoever grants the GPUs; some mount the driver in /usr/local/nvidia.
ENV PATH=/opt/gatherd/bin:$PATH \
    GATHERD_LISTEN=0.0.0.0:50051,unix:/run/gatherd/gatherd.sock \
    GATHERD_ADDRESS=unix:/run/gatherd/gatherd.sock \
    GRPC_DEFAULT_SSL_ROOTS_FILE_PATH=/opt/gatherd/ssl/cacert.pem \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 65532:65532
VOLUME /run/gatherd
EXPOSE 50051
HEALTHCHECK --interval=10s --start-period=10m CMD ["gatherctl", "health"]
ENTRYPOINT ["gatherd"]
CMD []
