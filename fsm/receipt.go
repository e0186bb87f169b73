package fsm

import (
	"cmp"

	"github.com/batchd/batchd/api"
)

// receiptLife is longer than any client retries, with room for clocks that disagree.
const receiptLife = api.MaxRetry * 3 / 2

type receiptKey struct{ actor, key string }

func (k receiptKey) compare(o receiptKey) int {
	if k.key != o.key {
		return cmp.Compare(k.key, o.key)
	}
	return cmp.Compare(k.actor, o.actor)
}

type receiptAge struct {
	time int64
	receiptKey
}

func (k receiptAge) compare(o receiptAge) int {
	if k.time != o.time {
		return cmp.Compare(k.time, o.time)
	}
	return k.receiptKey.compare(o.receiptKey)
}

// Receipt is the result of the user's command with that key, if it has been carried out.
func (v *View) Receipt(actor, key string) *api.Result {
	if key == "" {
		return nil
	}
	return v.receipts.get(receiptKey{actor, key}).GetResult()
}

func (m *Machine) remember(command *api.Command, result *api.Result) {
	if command.Key != "" {
		m.putReceipt(&api.Receipt{Actor: command.Actor, Key: command.Key, TimeNs: m.state.now, Result: result})
	}
}

func (m *Machine) putReceipt(receipt *api.Receipt) {
	key := receiptKey{receipt.Actor, receipt.Key}
	m.state.receipts.put(key, receipt)
	m.state.receiptsByAge.add(receiptAge{receipt.TimeNs, key})
}

func (m *Machine) expireReceipts() {
	for {
		oldest, _, ok := m.state.receiptsByAge.first()
		if !ok || oldest.time+int64(receiptLife) > m.state.now {
			return
		}
		m.state.receiptsByAge.delete(oldest)
		m.state.receipts.delete(oldest.receiptKey)
	}
}
