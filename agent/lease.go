package agent

import (
	"time"

	"github.com/batchd/batchd/api"
	"github.com/batchd/batchd/api/lease"
)

// beat asks the leader for a renewal, or else the witnesses. It gives the time until the next beat.
func (n *node) beat() time.Duration {
	now := n.effects.uptime()
	pulse := n.member.Pulse(n.supervisor.Terms(), now)
	pulse.TimeNs = n.effects.now().UnixNano()
	n.effects.pulse(pulse)
	if len(n.parts) > 0 {
		if poll := n.member.Poll(now); poll != nil {
			n.effects.poll(poll)
		}
	}
	return n.member.Beat()
}

// renewed comes after the orders of its message, since it may thaw whatever they do not stop.
func (n *node) renewed(renewal *api.Renewal) {
	n.renewal = n.member.Renewed(renewal, n.effects.uptime())
	n.supervisor.Renew(n.renewal)
}

// vouched takes one witness's yes.
func (n *node) vouched(poll *lease.Poll) {
	if renewal := poll.Vouched(); renewal != nil {
		n.supervisor.Renew(renewal)
	}
}
