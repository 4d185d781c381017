import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.util.Scanner;

/** Reads lines of "URL UPLOAD", and prints what java.net.http makes of each response. */
public class Client {
    public static void main(String[] args) throws Exception {
        var pool = HttpClient.newHttpClient();
        var input = new Scanner(System.in);
        while (input.hasNext()) {
            var request = HttpRequest.newBuilder(URI.create(input.next())).timeout(Duration.ofSeconds(20));
            int upload = input.nextInt();
            if (upload > 0) {
                request.POST(HttpRequest.BodyPublishers.ofByteArray(new byte[upload]));
            }
            var response = pool.send(request.build(), HttpResponse.BodyHandlers.ofString());
            System.out.printf(
                    "{\"status\": %d, \"retry_after\": %s, \"refused\": %s, \"body\": %s}%n",
                    response.statusCode(),
                    quote(response.headers().firstValue("Retry-After").orElse("")),
                    quote(response.headers().firstValue("Meshd-Refused").orElse("")),
                    quote(response.body()));
        }
    }

    private static String quote(String text) {
        var quoted = new StringBuilder("\"");
        text.chars().forEach(c -> quoted.append(String.format("\\u%04x", c)));
        return quoted.append('"').toString();
    }
}
