package simulation

import "time"

const maxMachines = 12

// network holds until when each direction between two machines is cut.
type network [maxMachines][maxMachines]time.Duration

func (w *world) reaches(from, to *machine) bool { return w.net[from.index][to.index] <= w.now }

func (w *world) cut(from, to *machine, lasting time.Duration) {
	if from != to {
		until := &w.net[from.index][to.index]
		*until = max(*until, w.now+lasting)
	}
}

// packet may be lost, late, repeated or overtaken.
func (w *world) packet(from, to *machine, on *process, arrive func()) {
	if !w.reaches(from, to) || w.stormy() && w.chance(w.loss) {
		return
	}
	w.after(w.lag(), on, arrive)
	if w.stormy() && w.chance(w.repeats) {
		w.after(w.between(0, w.lostAfter), on, arrive)
	}
}

// pipe is one direction of a stream. It keeps its order, so a loss or a cut holds up all that follows.
type pipe struct {
	from, to *machine
	// reader takes what arrives.
	reader *process
	queue  []func()
}

func (p *pipe) send(arrive func()) {
	if p.queue = append(p.queue, arrive); len(p.queue) == 1 {
		p.carry()
	}
}

func (p *pipe) carry() {
	w := p.from.w
	delay := w.lag()
	if p.from != p.to && w.stormy() && w.chance(w.loss) {
		delay += w.between(200*ms, 1500*ms)
	}
	w.after(delay, p.reader, p.deliver)
}

func (p *pipe) deliver() {
	if w := p.from.w; !w.reaches(p.from, p.to) {
		w.after(w.net[p.from.index][p.to.index]-w.now+w.between(0, time.Second), p.reader, p.deliver)
		return
	}
	// What has waited arrives together, and what is sent meanwhile starts a journey of its own.
	p.drain()
}

func (p *pipe) drain() {
	arrived := p.queue
	p.queue = nil
	for _, arrive := range arrived {
		if !p.reader.dead {
			arrive()
		}
	}
}

// loseTail drops what a dying writer had not yet handed over.
func (p *pipe) loseTail() { p.queue = p.queue[:p.from.w.rand.IntN(len(p.queue)+1)] }
