# A node image for the real kind: skiff's, with systemd. docs/performance.md lists how it differs from kind's own.
ARG NODE_IMAGE
FROM $NODE_IMAGE
ADD systemd.tar /
COPY furnish skiff /
RUN /furnish
COPY rootfs /
ENV container=docker
STOPSIGNAL SIGRTMIN+3
ENTRYPOINT ["/usr/local/bin/boot"]
CMD []
