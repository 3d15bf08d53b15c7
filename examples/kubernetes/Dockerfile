# An image with Convoy and one program, and no ssh. From the top of the repository:
#   docker build -f examples/kubernetes/Dockerfile -t convoy-heat .
FROM rust:1-bookworm AS build
COPY . /src
RUN make -C /src install PREFIX=/opt/convoy ABIS=standard FORTRAN=no VERBS=no OFI=no
RUN /opt/convoy/bin/mpicc -O2 /src/examples/heat.c -o /opt/convoy/bin/heat -lm

FROM debian:bookworm-slim
COPY --from=build /opt/convoy /opt/convoy
ENV PATH=/opt/convoy/bin:$PATH
USER 65534
