package fsm

import (
	"iter"

	"github.com/tidwall/btree"
)

// degree is small because each entry copies the path to every key that it changes.
const degree = 12

// table is an ordered map whose copies share their memory.
type table[K, V any] struct{ tree *btree.BTreeG[row[K, V]] }

type row[K, V any] struct {
	value V
	key   K
}

type set[K any] = table[K, struct{}]

func newTable[K, V any](compare func(a, b K) int) table[K, V] {
	less := func(a, b row[K, V]) bool { return compare(a.key, b.key) < 0 }
	return table[K, V]{btree.NewBTreeGOptions(less, btree.Options{Degree: degree, NoLocks: true})}
}

func (t *table[K, V]) detach() { t.tree = t.tree.Copy() }

func (t table[K, V]) len() int { return t.tree.Len() }

// get gives the zero value for a missing key.
func (t table[K, V]) get(key K) V {
	found, _ := t.tree.Get(row[K, V]{key: key})
	return found.value
}

// put reports whether the key is new.
func (t table[K, V]) put(key K, value V) bool {
	_, replaced := t.tree.Set(row[K, V]{value, key})
	return !replaced
}

func (t table[K, V]) add(key K) bool {
	var zero V
	return t.put(key, zero)
}

func (t table[K, V]) delete(key K) { t.tree.Delete(row[K, V]{key: key}) }

func (t table[K, V]) first() (K, V, bool) {
	found, ok := t.tree.Min()
	return found.key, found.value, ok
}

// from yields the rows from a key upwards. The table must not change meanwhile.
func (t table[K, V]) from(key K) iter.Seq2[K, V] {
	return func(yield func(K, V) bool) {
		t.tree.Ascend(row[K, V]{key: key}, func(r row[K, V]) bool { return yield(r.key, r.value) })
	}
}

// while yields the values from a key upwards, for as long as their keys are within.
func (t table[K, V]) while(key K, within func(K) bool) iter.Seq[V] {
	return func(yield func(V) bool) {
		t.tree.Ascend(row[K, V]{key: key}, func(r row[K, V]) bool { return within(r.key) && yield(r.value) })
	}
}

func (t table[K, V]) values() iter.Seq[V] {
	return func(yield func(V) bool) {
		t.tree.Scan(func(r row[K, V]) bool { return yield(r.value) })
	}
}
