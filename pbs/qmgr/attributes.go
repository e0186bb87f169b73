package qmgr

import (
	"slices"
	"strings"
	"sync"
)

// attribute is one of Torque's that a key of the policy stands for. Of several with one key, print uses the first that can say its value.
type attribute struct {
	name string
	// key is below the queue for a queue's attribute, and from the top for the server's.
	key string
	codec
}

var attributes = sync.OnceValue(func() map[Object][]attribute {
	return map[Object][]attribute{
		Queue: slices.Concat([]attribute{
			{"Priority", "priority", integer()},
			{"max_queuable", "limit.queued", limit()},
			{"max_user_queuable", "user_limit.queued", limit()},
			{"max_running", "limit.jobs", limit()},
			{"max_user_run", "user_limit.jobs", limit()},
			{"from_route_only", "route_only", truth(false)},
			{"route_destinations", "route", destinations()},
			{"acl_users", "users", accessList(true)},
			{"acl_groups", "groups", accessList(false)},
			{"resources_default.neednodes", "features", features()},
			{"resources_default.feature", "features", features()},
			{"resources_default.features", "features", features()},
			{"features_required", "features", features()},
		}, bounds("resources_max", "max"), bounds("resources_min", "min"), bounds("resources_default", "default"), []attribute{
			{"enabled", "enabled", truth(true)},
			{"started", "started", truth(true)},
		}),
		Server: slices.Concat([]attribute{
			{"operators", "operators", operators()},
			{"managers", "operators", operators()},
			{"default_queue", "default_queue", word()},
			{"max_user_run", "user.*.limit.jobs", limit()},
			{"max_group_run", "group.*.limit.jobs", limit()},
			{"max_user_queuable", "max_queued_per_user", limit()},
			{"keep_completed", "keep_completed", seconds()},
			{"next_job_number", "next_job_number", limit()},
		}, bounds("resources_max", "max"), bounds("resources_default", "default")),
	}
})

func bounds(name, key string) []attribute {
	return []attribute{
		{name + ".mem", key + ".mem", size()},
		{name + ".ncpus", key + ".cpus", limit()},
		{name + ".procct", key + ".cpus", limit()},
		{name + ".procs", key + ".cpus", limit()},
		{name + ".gpus", key + ".gpus", integer()},
		{name + ".ngpus", key + ".gpus", integer()},
		{name + ".nodect", key + ".nodes", limit()},
		{name + ".nodes", key + ".nodes", limit()},
		{name + ".walltime", key + ".walltime", duration()},
	}
}

func findAttribute(object Object, name string) *attribute {
	all := attributes()[object]
	if i := slices.IndexFunc(all, func(a attribute) bool { return strings.EqualFold(a.name, name) }); i >= 0 {
		return &all[i]
	}
	return nil
}

// switches are the attributes that only say how others are meant, and so have no key.
func switches(object Object) []string {
	if object == Server {
		return []string{"acl_logic_or", "auto_node_np", "scheduling"}
	}
	return []string{"acl_user_enable", "acl_group_enable", "acl_host_enable", "acl_logic_or"}
}

const (
	isStatus       = "it is a status, not a setting"
	keptInHistory  = "finished jobs stay in the history"
	noCPUTimeLimit = "batchd limits walltime and real memory, not CPU time, virtual memory or files"
)

// uncarried is Torque's other attributes.
var uncarried = sync.OnceValue(func() map[Object]Groups {
	either := Groups{
		Unneeded.For("total_jobs state_count resources_assigned.* mtime server_state net_counter pbs_version license_count", isStatus),
		Unneeded.For("acl_group_sloppy", "a queue's groups are always matched against all of a user's groups"),
		Unneeded.For("resources_available.nodes resources_available.nodect", "requests are checked against the nodes themselves"),
		Unsupported.For("kill_delay", "a job has 2 seconds between SIGTERM and SIGKILL"),
		Unsupported.For("checkpoint_dir checkpoint_min checkpoint_defaults", "a checkpoint is a signal to the job, which saves itself: see checkpoint_signal"),
		Unsupported.For("resources_max.cput resources_max.pcput resources_max.vmem resources_max.pvmem resources_max.file resources_min.cput resources_min.vmem "+
			"resources_default.cput resources_default.pcput resources_default.vmem resources_default.pvmem resources_default.file", noCPUTimeLimit),
		Unsupported.For("resources_max.pmem resources_min.pmem resources_default.pmem", "memory is bounded for a node or a job, not for a process: set default.mem or max.mem"),
		Unsupported.For("resources_default.nice resources_default.arch resources_max.nice comment", "batchd has nothing like it"),
	}
	return map[Object]Groups{
		Queue: slices.Concat(either, Groups{
			Unneeded.For("keep_completed", "finished jobs stay in the history, and qstat shows them for the server's keep_completed"),
			Unneeded.For("route_held_jobs route_waiting_jobs route_retry_time route_lifetime rendezvous_retry alt_router is_transit", "a job is routed as it is submitted, or refused"),
			Unneeded.For("max_report ghost_queue hostlist reserved_expedite reserved_sync", "it tunes a part of Torque that batchd does not have"),
			Unsupported.For("max_group_run", "a group's limits are for the whole cluster: see limit under [group.NAME]"),
			Unsupported.For("resources_available.*", "to bound what the queue's jobs hold together, set limit.cpus or limit.mem"),
			Unsupported.For("disallowed_types restartable required_login_property req_information_max.* req_information_min.* req_information_default.*", "batchd has nothing like it"),
		}),
		Server: slices.Concat(either, Groups{
			Unneeded.For("acl_hosts acl_host_enable submit_hosts allow_node_submit node_submit_exceptions acl_user_hosts acl_group_hosts authorized_users",
				"users submit on any host that runs an agent, and on no other: a login host runs batchd agent --cpus 0"),
			Unneeded.For("resources_available.*", "requests are checked against the nodes themselves"),
			Unneeded.For("log_events log_level log_file_max_size log_file_roll_depth log_keep_days", "the daemons log to standard error"),
			Unneeded.For("record_job_info record_job_script job_log_file_max_size job_log_file_roll_depth job_log_keep_days accounting_keep_days", keptInHistory),
			Unneeded.For("scheduler_iteration node_ping_rate node_check_rate job_stat_rate poll_jobs job_full_report_time", "nothing polls: each change is acted on as it happens"),
			Unneeded.For("mom_job_sync job_nanny job_start_timeout job_sync_timeout job_force_cancel_time job_must_report timeout_for_job_delete timeout_for_job_requeue "+
				"down_on_error note_append_on_error owner_purge ghost_array_recovery disable_automatic_requeue", "nodes and servers stay in step by themselves"),
			Unneeded.For("tcp_timeout tcp_incoming_timeout min_threads max_threads thread_idle_seconds lock_file lock_file_update_time lock_file_check_time clone_batch_size "+
				"clone_batch_delay use_jobs_subdirs dont_write_nodes_file disable_server_id_check sched_version moab_array_compatible queue_centric_limits credential_lifetime "+
				"location_servers copy_on_rerun idle_slot_limit legacy_vmem cgroup_per_task nppcu pass_cpu_clock extra_resc interactive_jobs_can_roam node_pack email_batch_seconds",
				"it tunes a part of Torque that batchd does not have"),
			Unneeded.For("server_name", "job IDs end in the first server's --name"),
			Unsupported.For("query_other_jobs", "everyone sees every job, though not its script or environment"),
			Unsupported.For("acl_users acl_user_enable", "give each queue its users instead"),
			Unsupported.For("max_running", "give each queue its limit.jobs instead"),
			Unsupported.For("resources_default.neednodes default_node", "give each queue its features instead"),
			Unsupported.For("max_job_array_size max_slot_limit", "an array may have 10 million members: user_limit.jobs bounds those that run"),
			Unsupported.For("mail_from mail_domain mail_subject_fmt mail_body_fmt no_mail_force", "the policy has no mail settings"),
			Unsupported.For("allow_proxy_user", "a user submits only as themselves"),
			Unsupported.For("np_default node_suffix job_suffix_alias display_job_server_suffix automatic_requeue_exit_code exit_code_canceled_job job_exclusive_on_use "+
				"default_gpu_mode cray_enabled gres_modifiers tokens system_cost resources_cost.*", "batchd has nothing like it"),
		}),
		Node: {
			Unneeded.For("status jobs gpu_status mic_status power_state total_sockets total_numa_nodes total_cores total_threads dedicated_sockets dedicated_numa_nodes "+
				"dedicated_cores dedicated_threads", isStatus),
			Unneeded.For("ntype mom_service_port mom_manager_port", "an agent says where it listens when it joins"),
			Unsupported.For("mics num_node_boards numa_board_str numa_gpu_node_str TTL acl requestid", "batchd has nothing like it"),
		},
	}
})

// knownNames lists Torque's attributes of an object, for a guess at a misspelt one.
func knownNames(object Object) []string {
	names := map[Object][]string{
		Server: append(switches(Server), "acl_roots"),
		Queue:  append(switches(Queue), "queue_type", "acl_hosts"),
		Node:   {"np", "gpus", "mem", "properties", "state", "note"},
	}[object]
	for _, a := range attributes()[object] {
		names = append(names, a.name)
	}
	return append(names, uncarried()[object].Names()...)
}
