# SPDX-License-Identifier: GPL-2.0
#
# Alerts on the output of "ko2iblndctl metrics". The driver closes a connection when a message has
# waited for "timeout", 50 seconds by default, so 10 seconds leave time for two scrapes before that.
groups:
  - name: ko2iblnd
    rules:
      - alert: Ko2iblndLinkFlapping
        expr: increase(ko2iblnd_ni_outages_total[15m]) >= 3
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.nid }} keeps going out of service"
          description: Check its cable and switch port. outage_causes in debugfs says why.

      - alert: Ko2iblndOutOfService
        expr: ko2iblnd_ni_current_outage_seconds > 10
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.nid }} is out of service"
          description: dmesg and the file nis in debugfs name the cause.

      - alert: Ko2iblndCreditStarvation
        expr: >-
          max without (wait) (ko2iblnd_peer_oldest_message_seconds{wait="credit"}) > 10
          or
          sum without (resource) (rate(ko2iblnd_peer_wait_seconds_total{resource=~"credit|lnet_credit"}[5m]))
          / rate(ko2iblnd_peer_transfers_total[5m]) > 1
        labels:
          severity: warning
        annotations:
          summary: "Messages from {{ $labels.nid }} to {{ $labels.peer }} wait long for credits"
          description: Check the peer's load, a router's buffers, and peer_credits on both nodes.

      - alert: Ko2iblndPeerStuck
        expr: ko2iblnd_peer_oldest_message_seconds{wait!="credit"} > 10
        labels:
          severity: critical
        annotations:
          summary: "A message from {{ $labels.nid }} to {{ $labels.peer }} is stuck ({{ $labels.wait }})"
          description: "'lnetctl debug peer --nid {{ $labels.peer }}' lists what waits."

      - alert: Ko2iblndPeerSlow
        expr: rate(ko2iblnd_peer_latency_seconds_sum[5m]) / rate(ko2iblnd_peer_latency_seconds_count[5m]) > 1
        labels:
          severity: warning
        annotations:
          summary: "Transfers between {{ $labels.nid }} and {{ $labels.peer }} take over a second on average"
          description: Check the peer's load, and the fabric for loss and congestion.
