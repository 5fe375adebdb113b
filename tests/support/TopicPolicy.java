import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** A topic with "managed" in its name may have only settings that both Confluent Cloud and MSK Serverless allow. */
public class TopicPolicy implements CreateTopicPolicy {
    static final Set<String> ALLOWED =
        Set.of("cleanup.policy", "max.message.bytes", "message.timestamp.type", "retention.bytes", "retention.ms");

    public void validate(RequestMetadata request) {
        for (String setting : request.configs().keySet()) {
            if (request.topic().contains("managed") && !ALLOWED.contains(setting)) {
                throw new PolicyViolationException(setting + " cannot be set");
            }
        }
    }

    public void configure(Map<String, ?> settings) {}

    public void close() {}
}
