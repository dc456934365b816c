"""States of any size that look like real ones: repeated attribute names, random ids, a few keys."""

import base64
import json
import random


def resource(number, chance):
    name = f"n{number}"
    subnet, group = (f"{kind}-{chance.getrandbits(68):017x}" for kind in ("subnet", "sg"))
    identifier = f"i-{chance.getrandbits(68):017x}"
    attributes = {
        "id": identifier,
        "arn": f"arn:aws:ec2:eu-west-1:123456789012:instance/{identifier}",
        "ami": chance.choice(["ami-0a1b2c3d4e5f60718", "ami-0f9e8d7c6b5a40312"]),
        "instance_type": chance.choice(["t3.micro", "m7g.large", "c6i.xlarge"]),
        "private_ip": ".".join(["10", *(str(chance.randrange(256)) for _ in range(3))]),
        "subnet_id": subnet,
        "vpc_security_group_ids": [group],
        "tags": {"Name": name, "Team": chance.choice(["db", "web", "data"]), "Revision": "0"},
        "root_block_device": [{"volume_id": f"vol-{chance.getrandbits(68):017x}", "volume_size": 20}],
        "password_data": base64.b64encode(chance.randbytes(1200 if number % 20 == 0 else 0)).decode(),
        **dict.fromkeys(["hibernation", "monitoring", "ebs_optimized", "disable_api_termination"], False),
        **dict.fromkeys(["host_id", "outpost_arn", "placement_group", "public_dns", "public_ip"], ""),
    }
    instance = {
        "schema_version": 1,
        "attributes": attributes,
        "sensitive_attributes": [[{"type": "get_attr", "value": "password_data"}]],
    }
    provider = 'provider["registry.opentofu.org/hashicorp/aws"]'
    return {
        "mode": "managed",
        "type": "aws_instance",
        "name": name,
        "provider": provider,
        "instances": [instance],
    }


def history(size, seed=0):
    """Endless versions of a state of about this many bytes, each changing one resource."""
    chance, parts, total = random.Random(seed), [], 0
    while total < size:
        parts.append(json.dumps(resource(len(parts), chance), indent=2).encode())
        total += len(parts[-1])
    serial = 0
    while serial := serial + 1:
        changed = chance.randrange(len(parts))
        parts[changed] = json.dumps(resource(changed, chance), indent=2).encode()
        head = b'{"version": 4, "serial": %d, "lineage": "made-up", "outputs": {}, "resources": [' % serial
        yield head + b",".join(parts) + b"]}"
