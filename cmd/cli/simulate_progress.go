package cli

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// progressBar shows on a terminal how much of some work is done.
type progressBar struct {
	done    atomic.Int64
	stopped chan struct{}
	drawing sync.WaitGroup
}

func startProgress(total int) *progressBar {
	bar := &progressBar{stopped: make(chan struct{})}
	if isTerminal(os.Stderr) && os.Getenv("TERM") != "dumb" {
		bar.drawing.Go(func() { bar.draw(int64(total)) })
	}
	return bar
}

func (b *progressBar) draw(total int64) {
	const width, clearLine = 20, "\r\x1b[K"
	ticker := time.NewTicker(100 * time.Millisecond)
	defer ticker.Stop()
	for {
		done := b.done.Load()
		fmt.Fprintf(os.Stderr, "%sreplaying [%-*s] %d%%", clearLine, width, strings.Repeat("#", int(done*width/total)), done*100/total)
		select {
		case <-ticker.C:
		case <-b.stopped:
			fmt.Fprint(os.Stderr, clearLine)
			return
		}
	}
}

// stop leaves no trace of the bar.
func (b *progressBar) stop() {
	close(b.stopped)
	b.drawing.Wait()
}
