package api

import (
	"reflect"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

func TestShallowSharesFieldsAndNoCachedSize(t *testing.T) {
	job := &Job{Number: 7, Index: new(uint32(2)), Spec: &JobSpec{Name: "a"}, OperatorHold: true, Claim: []*Part{{Node: "n"}}}
	proto.Size(job)
	clone := Shallow(job)
	if clone.sizeCache != 0 || clone == job || clone.Spec != job.Spec || !proto.Equal(clone, job) {
		t.Errorf("the copy of %v is %v, with the cached size %d", job, clone, clone.sizeCache)
	}
}

func TestShallowStopsBeforeProtobufsOwnFields(t *testing.T) {
	protoregistry.GlobalTypes.RangeMessages(func(m protoreflect.MessageType) bool {
		if strings.HasPrefix(string(m.Descriptor().FullName()), "batchd.") {
			message := reflect.TypeOf(m.Zero().Interface()).Elem()
			next, _ := message.FieldByName("unknownFields")
			if own := ownFieldsOf(message); own.offset+own.fields.Size() > next.Offset {
				t.Errorf("a copy of %v reaches into unknownFields", message)
			}
		}
		return true
	})
}
