global:
    numa_range: 0
    max_interfaces: 200
    discovery: 1
    drop_asym_route: 0
    retry_count: 0
    transaction_timeout: 150
    health_sensitivity: 0
    recovery_interval: 1
    router_sensitivity: 100
    lnd_timeout: 149
    response_tracking: 3
    recovery_limit: 0
    max_recovery_ping_interval: 900
