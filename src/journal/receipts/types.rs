//! The resource types that get receipts, and those of them whose objects may be kept.
//!
//! To add a type, add its row here and an example of it to `tests/e2e/slow_creates/types/`. The tests then
//! cut that example short on an emulator. Before you do, check both of these:
//!
//! - **No operation of the row succeeds on an object that exists already.** SQS's `CreateQueue` does, so a
//!   receipt could be for another team's queue, and the next apply would destroy it.
//! - **Give a row `keeping` only after reading the type's create function.** Each step that follows the first
//!   request must be one that the next plan finds undone and makes up for. A security group fails that test:
//!   its create removes a default rule that no later plan looks at.
//!
//! A field of a reply is named by the end of its path, such as `instancesSet/item/instanceId`.

pub struct Row {
    pub type_name: &'static str,
    /// The row holds for this version of the type's schema, and for no other.
    pub schema_version: i64,
    /// The operation of a plain create.
    pub create: &'static str,
    /// Operations that make the object from a snapshot or a source. Their objects are never kept, because the
    /// provider sends some settings, such as the password, only after the wait.
    pub restores: &'static [&'static str],
    /// The provider joins these with `:`.
    pub id: &'static [IdPart],
    /// An attribute by which the provider searches if it cannot find the id, and the field that has its value.
    /// Left null, that search could find any object.
    pub searched_name: Option<(&'static str, &'static str)>,
    pub keeping: Option<Keeping>,
}

pub enum IdPart {
    Field(&'static str),
    PlannedAttribute(&'static str),
}

/// How the next run tells that an object is ready. Any status that is not listed leaves it tainted.
pub struct Keeping {
    pub status: Status,
    pub ready: &'static [&'static str],
    pub busy: &'static [&'static str],
    /// The object is still busy while this attribute is empty, whatever its status.
    pub awaited_attribute: Option<&'static str>,
    /// With one of these arguments set, the create has a later step that the next plan would not make up for.
    /// `block.name` stands for that argument in any such nested block.
    pub unless_set: &'static [&'static str],
}

pub enum Status {
    Attribute(&'static str),
    /// The type has no such attribute, so the status is read from the provider's log of a refresh.
    Logged {
        operation: &'static str,
        id_field: &'static str,
        status_field: &'static str,
    },
}

/// Whether a plain create may leave this argument to a later step. No plan makes up for that step if the argument is
/// in `ignore_changes`.
pub fn may_be_sent_later(argument: &str, region: &str) -> bool {
    // In the isolated partitions, such as that of `us-iso-east-1`, some services refuse tags in a create.
    let refuses_tags = region.contains("-iso");
    !NEVER_SENT_LATER.contains(&argument) || (argument == "tags" && refuses_tags)
}

/// Arguments that configurations often ignore, and that no kept type's plain create leaves to a later step.
const NEVER_SENT_LATER: &[&str] = &[
    "access_config",
    "allocated_storage",
    "ami",
    "availability_zones",
    "bootstrap_self_managed_addons",
    "engine_version",
    "final_snapshot_identifier",
    "global_secondary_index",
    "instance_class",
    "instance_type",
    "master_password",
    "password",
    "private_ip",
    "read_capacity",
    "remote_access",
    "scaling_config",
    "snapshot_identifier",
    "tags",
    "user_data",
    "user_data_base64",
    "version",
    "write_capacity",
];

/// Whether the rows hold for this provider. They were tried with its major version 6.
pub fn has_rows(source: &str, version: &str) -> bool {
    let is_aws = ["/hashicorp/aws", "/opentofu/aws"].iter().any(|name| source.ends_with(name));
    is_aws && version.starts_with("6.")
}

pub fn row_of(type_name: &str) -> Option<&'static Row> {
    ROWS.iter().find(|row| row.type_name == type_name)
}

const fn receipt(type_name: &'static str, version: i64, create: &'static str, id: &'static [IdPart]) -> Row {
    Row { type_name, schema_version: version, create, restores: &[], id, searched_name: None, keeping: None }
}

const fn keeping(status: Status, ready: &'static [&'static str], busy: &'static [&'static str]) -> Keeping {
    Keeping { status, ready, busy, awaited_attribute: None, unless_set: &[] }
}

const fn logged(operation: &'static str, id_field: &'static str, status_field: &'static str) -> Status {
    Status::Logged { operation, id_field, status_field }
}

const DATABASE_READY: &[&str] = &["available", "storage-optimization"];
const DATABASE_BUSY: &[&str] = &[
    "backing-up",
    "configuring-enhanced-monitoring",
    "configuring-iam-database-auth",
    "configuring-log-exports",
    "creating",
    "maintenance",
    "migrating",
    "modifying",
    "preparing-data-migration",
    "rebooting",
    "resetting-master-credentials",
    "starting",
    "upgrading",
];
const CACHE_BUSY: &[&str] = &["creating", "modifying", "snapshotting", "rebooting cluster nodes"];

use IdPart::{Field, PlannedAttribute};

const ROWS: &[Row] = &[
    Row {
        restores: &[
            "CreateDBInstanceReadReplica",
            "RestoreDBInstanceFromDBSnapshot",
            "RestoreDBInstanceFromS3",
            "RestoreDBInstanceToPointInTime",
        ],
        searched_name: Some(("identifier", "DBInstance/DBInstanceIdentifier")),
        keeping: Some(Keeping {
            unless_set: &["ca_cert_identifier", "multi_tenant"],
            ..keeping(Status::Attribute("status"), DATABASE_READY, DATABASE_BUSY)
        }),
        ..receipt("aws_db_instance", 2, "CreateDBInstance", &[Field("DBInstance/DbiResourceId")])
    },
    Row {
        restores: &[
            "RestoreDBClusterFromSnapshot",
            "RestoreDBClusterFromS3",
            "RestoreDBClusterToPointInTime",
        ],
        keeping: Some(keeping(
            logged("DescribeDBClusters", "DBCluster/DBClusterIdentifier", "DBCluster/Status"),
            DATABASE_READY,
            DATABASE_BUSY,
        )),
        ..receipt("aws_rds_cluster", 1, "CreateDBCluster", &[Field("DBCluster/DBClusterIdentifier")])
    },
    Row {
        keeping: Some(Keeping {
            unless_set: &["ca_cert_identifier"],
            ..keeping(
                logged(
                    "DescribeDBInstances",
                    "DBInstance/DBInstanceIdentifier",
                    "DBInstance/DBInstanceStatus",
                ),
                DATABASE_READY,
                DATABASE_BUSY,
            )
        }),
        ..receipt(
            "aws_rds_cluster_instance",
            0,
            "CreateDBInstance",
            &[Field("DBInstance/DBInstanceIdentifier")],
        )
    },
    Row {
        keeping: Some(keeping(Status::Attribute("status"), &["ACTIVE"], &["CREATING", "PENDING"])),
        ..receipt("aws_eks_cluster", 1, "CreateCluster", &[PlannedAttribute("name")])
    },
    Row {
        keeping: Some(keeping(Status::Attribute("status"), &["ACTIVE"], &["CREATING"])),
        ..receipt(
            "aws_eks_node_group",
            0,
            "CreateNodegroup",
            &[PlannedAttribute("cluster_name"), Field("nodegroup/nodegroupName")],
        )
    },
    Row {
        keeping: Some(keeping(
            logged("DescribeNatGateways", "natGatewaySet/item/natGatewayId", "natGatewaySet/item/state"),
            &["available"],
            &["pending"],
        )),
        ..receipt("aws_nat_gateway", 0, "CreateNatGateway", &[Field("natGateway/natGatewayId")])
    },
    Row {
        keeping: Some(Keeping {
            unless_set: &["ebs_block_device.tags"],
            ..keeping(Status::Attribute("instance_state"), &["running"], &["pending"])
        }),
        ..receipt("aws_instance", 2, "RunInstances", &[Field("instancesSet/item/instanceId")])
    },
    Row {
        restores: &["RestoreTableFromBackup", "RestoreTableToPointInTime"],
        keeping: Some(Keeping {
            unless_set: &["replica.propagate_tags"],
            ..keeping(
                logged("DescribeTable", "Table/TableName", "Table/TableStatus"),
                &["ACTIVE"],
                &["CREATING", "UPDATING"],
            )
        }),
        ..receipt("aws_dynamodb_table", 1, "CreateTable", &[PlannedAttribute("name")])
    },
    // `CreateLoadBalancer` succeeds on an equal balancer, but the provider sends it only if the name is free.
    Row {
        keeping: Some(keeping(
            logged(
                "DescribeLoadBalancers",
                "LoadBalancers/member/LoadBalancerArn",
                "LoadBalancers/member/State/Code",
            ),
            &["active"],
            &["provisioning"],
        )),
        ..receipt("aws_lb", 0, "CreateLoadBalancer", &[Field("LoadBalancers/member/LoadBalancerArn")])
    },
    Row {
        keeping: Some(keeping(
            logged("DescribeCacheClusters", "CacheCluster/CacheClusterId", "CacheCluster/CacheClusterStatus"),
            &["available"],
            CACHE_BUSY,
        )),
        ..receipt("aws_elasticache_cluster", 0, "CreateCacheCluster", &[Field("CacheCluster/CacheClusterId")])
    },
    Row {
        keeping: Some(Keeping {
            unless_set: &["global_replication_group_id"],
            ..keeping(
                logged(
                    "DescribeReplicationGroups",
                    "ReplicationGroup/ReplicationGroupId",
                    "ReplicationGroup/Status",
                ),
                &["available"],
                CACHE_BUSY,
            )
        }),
        ..receipt(
            "aws_elasticache_replication_group",
            3,
            "CreateReplicationGroup",
            &[Field("ReplicationGroup/ReplicationGroupId")],
        )
    },
    // As for a balancer, the provider sends `CreateDomain` only if the name is free.
    Row {
        keeping: Some(Keeping {
            awaited_attribute: Some("endpoint"),
            ..keeping(
                logged("DescribeDomain", "DomainStatus/ARN", "DomainStatus/Processing"),
                &["false"],
                &["true"],
            )
        }),
        ..receipt("aws_opensearch_domain", 0, "CreateDomain", &[Field("DomainStatus/ARN")])
    },
    Row {
        keeping: Some(keeping(Status::Attribute("status"), &["Deployed"], &["InProgress"])),
        ..receipt("aws_cloudfront_distribution", 1, "CreateDistributionWithTags", &[Field("Distribution/Id")])
    },
    Row {
        keeping: Some(keeping(
            logged("DescribeCluster", "clusterInfo/clusterArn", "clusterInfo/state"),
            &["ACTIVE"],
            &["CREATING", "UPDATING"],
        )),
        ..receipt("aws_msk_cluster", 0, "CreateCluster", &[Field("clusterArn")])
    },
    // Quick types. Replacing one is cheap, and finishes every step of its create.
    receipt("aws_ebs_volume", 0, "CreateVolume", &[Field("CreateVolumeResponse/volumeId")]),
    receipt("aws_eip", 0, "AllocateAddress", &[Field("AllocateAddressResponse/allocationId")]),
    receipt(
        "aws_internet_gateway",
        0,
        "CreateInternetGateway",
        &[Field("internetGateway/internetGatewayId")],
    ),
    receipt("aws_kms_key", 0, "CreateKey", &[Field("KeyMetadata/KeyId")]),
    receipt("aws_route_table", 0, "CreateRouteTable", &[Field("routeTable/routeTableId")]),
    receipt("aws_security_group", 1, "CreateSecurityGroup", &[Field("CreateSecurityGroupResponse/groupId")]),
    receipt("aws_subnet", 1, "CreateSubnet", &[Field("subnet/subnetId")]),
    receipt("aws_vpc", 1, "CreateVpc", &[Field("vpc/vpcId")]),
];

#[cfg(test)]
mod tests {
    use super::*;
    use std::{collections::BTreeSet, fs};

    /// The end-to-end tests run every example, and expect those marked as kept to be kept.
    #[test]
    fn each_row_has_an_example_that_says_whether_it_is_kept() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/slow_creates/types");
        let examples: BTreeSet<(String, bool)> = fs::read_dir(folder)
            .unwrap()
            .map(|entry| {
                let path = entry.unwrap().path();
                let type_name = path.file_stem().unwrap().to_str().unwrap().to_owned();
                (type_name, fs::read_to_string(path).unwrap().starts_with("# Kept.\n"))
            })
            .collect();
        let rows = ROWS.iter().map(|row| (row.type_name.to_owned(), row.keeping.is_some()));
        assert_eq!(examples, rows.collect());
    }

    #[test]
    fn tags_go_with_the_create_except_in_an_isolated_partition() {
        assert!(!may_be_sent_later("tags", "eu-west-1"));
        assert!(may_be_sent_later("tags", "us-isob-east-1"));
        assert!(!may_be_sent_later("ami", "us-isob-east-1"));
        assert!(may_be_sent_later("point_in_time_recovery", "eu-west-1"));
    }

    #[test]
    fn another_provider_or_another_major_version_has_no_rows() {
        assert!(has_rows("registry.terraform.io/hashicorp/aws", "6.46.0"));
        assert!(!has_rows("registry.terraform.io/hashicorp/aws", "7.0.0"));
        assert!(!has_rows("registry.terraform.io/someone/aws", "6.46.0"));
    }
}
