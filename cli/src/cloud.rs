//! The one place that knows which backend each cloud has for each capability.

use cloudgate_azure::{Arm, Environment};
use cloudgate_openstack::OpenStack;
use cloudgate_proto::{
    MAX_MESSAGE_BYTES, instances::v1::instance_service_server::InstanceServiceServer,
    routes::v1::route_service_server::RouteServiceServer,
};
use cloudgate_runtime::{CancellationToken, client::Channel, server::Listener};
use {
    cloudgate_instances as instances, cloudgate_loadbalancer as loadbalancer, cloudgate_routes as routes,
    cloudgate_storage as storage,
};

use crate::{
    args::{Capability, Cloud, Provider},
    processes::{Serving, name_settings_without_effect},
};

/// A cloud's config and its client. All services of a process share the client, as they share one quota.
pub enum Connected {
    Azure(Box<cloudgate_azure::Config>, Arm),
    Gce(Box<cloudgate_gce::Config>, cloudgate_gce::Compute, crate::gce::Flags),
    OpenStack(Box<cloudgate_openstack::Config>, OpenStack),
    Vsphere(Box<cloudgate_vsphere::Config>, Vec<cloudgate_vsphere::VCenter>),
}

pub async fn connect(cloud: &Cloud, flags_without_effect: Vec<String>) -> anyhow::Result<Connected> {
    let is_optional = matches!(cloud.cloud_provider, Provider::Gce);
    anyhow::ensure!(
        is_optional || cloud.cloud_config.is_some(),
        "--cloud-config: must be given for this cloud"
    );
    let (file, environment) =
        (cloud.cloud_config.as_deref().unwrap_or("".as_ref()), Environment::of_process());
    let report = |warnings: &[String], without_effect: &[String]| {
        for warning in warnings {
            tracing::warn!("{}: {warning}", file.display());
        }
        name_settings_without_effect(flags_without_effect.iter().chain(without_effect).cloned());
    };
    Ok(match cloud.cloud_provider {
        Provider::Azure => {
            let config = cloudgate_azure::Config::load(file, &environment)?;
            report(&config.warnings, &config.without_effect);
            let arm = cloudgate_azure::connect(&config, &environment).await?;
            Connected::Azure(config.into(), arm)
        }
        Provider::Gce => {
            let config = cloudgate_gce::Config::load(cloud.cloud_config.as_deref())?;
            report(&config.warnings, &config.without_effect);
            let compute = cloudgate_gce::connect(&config, &environment).await?;
            tokio::spawn(crate::gce::try_login(compute.clone()));
            Connected::Gce(config.into(), compute, cloud.gce.clone())
        }
        Provider::Openstack => {
            let config = cloudgate_openstack::Config::load(file, &environment)?;
            report(&config.warnings, &config.without_effect);
            let client = cloudgate_openstack::connect(&config, &environment)?;
            tokio::spawn(try_login(client.clone()));
            Connected::OpenStack(config.into(), client)
        }
        Provider::Vsphere => {
            let config = cloudgate_vsphere::Config::load(file, &environment)?;
            report(&config.warnings, &config.without_effect);
            let vcenters = crate::vsphere::connect(&config, &environment)?;
            Connected::Vsphere(config.into(), vcenters)
        }
    })
}

/// An idle cluster would otherwise show a wrong password only when it next needs the cloud.
async fn try_login(client: OpenStack) {
    match client.project_id().await {
        Ok(project) => tracing::info!(project, "logged in to OpenStack"),
        Err(error) => tracing::error!("cannot log in to OpenStack: {}", error.message),
    }
}

impl Connected {
    pub fn serving(
        &self,
        capability: Capability,
        listener: Listener,
        options: &crate::storage::Options,
        stop: CancellationToken,
    ) -> anyhow::Result<Serving> {
        macro_rules! serve {
            ($service:ident, $backend:expr) => {
                Box::pin($service::serve(listener, $backend, stop))
            };
        }
        Ok(match (self, capability) {
            (Self::Azure(config, arm), Capability::Loadbalancer) => {
                let settings = loadbalancer::azure::Settings::new(config)?;
                serve!(loadbalancer, loadbalancer::azure::Azure::new(settings, arm.clone()))
            }
            (Self::Azure(config, arm), Capability::Routes) => {
                serve!(routes, routes::azure::Azure::new(config, arm.clone()))
            }
            (Self::Azure(config, arm), Capability::Instances) => {
                serve!(instances, instances::azure::Azure::new(config, arm.clone()))
            }
            (Self::Azure(config, arm), Capability::Storage) => {
                serve!(
                    storage,
                    storage::azure::Azure::new(config, arm.clone(), &options.claim_resource_groups)
                )
            }
            (Self::Gce(config, compute, flags), _) => match (capability, compute.clone()) {
                (Capability::Loadbalancer, compute) => {
                    serve!(
                        loadbalancer,
                        loadbalancer::gce::Gce::new(config, compute, flags.for_load_balancers())
                    )
                }
                (Capability::Routes, compute) => serve!(routes, routes::gce::Gce::new(config, compute)),
                (Capability::Instances, compute) => {
                    serve!(instances, instances::gce::Gce::new(config, compute, flags.enable_multi_project))
                }
                (Capability::Storage, compute) => {
                    serve!(storage, storage::gce::PersistentDisks::new(config, compute))
                }
            },
            (Self::OpenStack(config, client), Capability::Loadbalancer) => {
                serve!(loadbalancer, loadbalancer::openstack::Octavia::new(config, client.clone()))
            }
            (Self::OpenStack(config, client), Capability::Routes) => {
                serve!(routes, routes::openstack::Neutron::new(config, client.clone()))
            }
            (Self::OpenStack(config, client), Capability::Instances) => {
                serve!(instances, instances::openstack::Nova::new(config, client.clone()))
            }
            (Self::OpenStack(config, client), Capability::Storage) => {
                serve!(storage, storage::openstack::Cinder::new(config, client.clone()))
            }
            (Self::Vsphere(config, vcenters), Capability::Instances) => {
                serve!(instances, instances::vsphere::Vsphere::new(config, vcenters))
            }
            (Self::Vsphere(..), _) => {
                let refusing = crate::vsphere::not_offered(capability);
                Box::pin(listener.serve_capability(refusing, capability.service_name(), async {}, stop))
            }
        })
    }

    /// For the bootstrap pod. They get no socket: on the host network, even a loopback port is open to
    /// everything on the node.
    pub fn node_services(&self) -> Channel {
        fn local(instances: impl instances::Backend, routes: impl routes::Backend) -> Channel {
            let instances = InstanceServiceServer::new(instances::Instances(instances))
                .max_decoding_message_size(MAX_MESSAGE_BYTES);
            let routes = RouteServiceServer::new(routes::Routes::new(routes))
                .max_decoding_message_size(MAX_MESSAGE_BYTES);
            Channel::local(tonic::service::Routes::new(instances).add_service(routes))
        }
        match self {
            Self::Azure(config, arm) => local(
                instances::azure::Azure::new(config, arm.clone()),
                routes::azure::Azure::new(config, arm.clone()),
            ),
            Self::Gce(config, compute, flags) => local(
                instances::gce::Gce::new(config, compute.clone(), flags.enable_multi_project),
                routes::gce::Gce::new(config, compute.clone()),
            ),
            Self::OpenStack(config, client) => local(
                instances::openstack::Nova::new(config, client.clone()),
                routes::openstack::Neutron::new(config, client.clone()),
            ),
            Self::Vsphere(config, vcenters) => {
                let backend = instances::Instances(instances::vsphere::Vsphere::new(config, vcenters));
                let server = InstanceServiceServer::new(backend).max_decoding_message_size(MAX_MESSAGE_BYTES);
                Channel::local(crate::vsphere::not_offered(Capability::Routes).add_service(server))
            }
        }
    }

    /// Does what each cloud's stock provider does when routes are asked for and the config has no place for them.
    pub fn check_routes(&self, options: &cloudgate_controllers::Options) -> anyhow::Result<()> {
        match self {
            _ if options.routed_cidrs.is_empty() => {}
            Self::Azure(config, _) if config.network.route_table.is_none() => {
                return Err(config.error("routeTableName: must be set for the route controller").into());
            }
            Self::OpenStack(config, _) if config.router_id.is_none() => {
                tracing::warn!("{}", config.error("[Route] router-id: is not set, so no routes are made"));
            }
            _ => {}
        }
        Ok(())
    }
}
